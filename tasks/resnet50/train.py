"""Paddle's own ResNet-50, on one card or several."""

import paddle
from _harness import images, scores
from _harness.options import parse
from _harness.paddle_trainer import PaddleTrainer, start
from _harness.training import fit
from paddle import nn
from paddle.vision.models import resnet50
from paddle.vision.models.resnet import BottleneckBlock


def network(channels: int, classes: int) -> nn.Layer:
    model = resnet50(num_classes=classes)
    model.conv1 = nn.Conv2D(channels, 64, kernel_size=7, stride=2, padding=3, bias_attr=False)
    # Blocks start as the identity, so a few steps already learn. Not those that shrink the image:
    # their shortcuts alone would see only a corner of a small one.
    for layer in model.sublayers():
        if isinstance(layer, BottleneckBlock) and layer.stride == 1:
            layer.bn3.weight.set_value(paddle.zeros_like(layer.bn3.weight))
    return model


def main() -> None:
    defaults = {"batch_size": 32, "learning_rate": 0.003, "train_samples": 512, "test_samples": 256, "warmup": 2}
    options = parse(__doc__, ["resnet50"], images.DATASETS, **defaults)
    start(options)
    data = images.DATASETS[options.dataset](options)
    trainer = PaddleTrainer(network(data.features, data.classes), options, paddle.optimizer.Momentum)
    fit(trainer, data, scores.accuracy, options)


if __name__ == "__main__":
    main()
