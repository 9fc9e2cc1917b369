"""A small convolutional network that classifies images."""

from _harness import images, scores
from _harness.options import parse
from _harness.paddle_trainer import PaddleTrainer, start
from _harness.training import fit
from paddle import nn


def cnn(channels: int, side: int, classes: int) -> nn.Layer:
    return nn.Sequential(
        nn.Conv2D(channels, 8, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Conv2D(8, 16, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Linear(16 * (side // 4) ** 2, classes),
    )


def main() -> None:
    options = parse(
        __doc__, ["cnn"], images.DATASETS, learning_rate=0.005, batch_size=32, train_samples=4800, test_samples=1000
    )
    start(options)
    data = images.DATASETS[options.dataset](options)
    model = cnn(data.features, data.train.inputs.shape[-1], data.classes)
    fit(PaddleTrainer(model, options), data, scores.top1_and_top5, options)


if __name__ == "__main__":
    main()
