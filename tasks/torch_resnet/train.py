"""He et al.'s ResNet for small images, in PyTorch."""

from _harness import images, scores
from _harness.options import parse
from _harness.torch_trainer import TorchTrainer, start
from _harness.training import fit
from torch import Tensor, nn

BLOCKS = {"resnet8": 1, "resnet20": 3, "resnet56": 9}  # in each of the three stages


def convolution(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.residual = nn.Sequential(convolution(before, after, stride=stride), nn.ReLU(), convolution(after, after))
        self.shortcut = nn.Identity() if stride == 1 else convolution(before, after, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return (self.residual(features) + self.shortcut(features)).relu()


def resnet(blocks: int, channels: int, classes: int) -> nn.Module:
    widths = [16] + [width for width in (16, 32, 64) for _ in range(blocks)]
    body = map(Block, widths, widths[1:])
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    return nn.Sequential(convolution(channels, widths[0]), nn.ReLU(), *body, *head)


def main() -> None:
    defaults = {"batch_size": 32, "learning_rate": 0.002, "train_samples": 3200, "test_samples": 1000}
    options = parse(__doc__, BLOCKS, images.DATASETS, several_cards=False, **defaults)
    start(options)
    data = images.DATASETS[options.dataset](options)
    model = resnet(BLOCKS[options.model], data.features, data.classes)
    fit(TorchTrainer(model, options), data, scores.accuracy, options)


if __name__ == "__main__":
    main()
