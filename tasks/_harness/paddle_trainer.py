"""Training in PaddlePaddle."""

from collections.abc import Callable

import numpy as np
import paddle

from _harness.data import IGNORED
from _harness.options import Options


def start(options: Options) -> None:
    """Choose the device and seed the weights. Call it before making a model."""
    paddle.set_device(options.device)
    paddle.base.core.set_num_threads(options.threads)
    paddle.set_default_dtype(options.dtype)
    paddle.seed(options.seed)
    print(f"Paddle {paddle.__version__}: {options.model} on {options.dataset}, {options.cards} × {options.device}")


class PaddleTrainer:
    def __init__(
        self,
        model: paddle.nn.Layer,
        options: Options,
        optimiser: Callable[..., paddle.optimizer.Optimizer] = paddle.optimizer.Adam,
    ) -> None:
        self.rank = 0
        self._model, self._on_gpu = model, options.device == "gpu"
        self._optimiser = optimiser(learning_rate=options.learning_rate, parameters=model.parameters())

    def place(self, array: np.ndarray) -> paddle.Tensor:
        return paddle.to_tensor(array)

    def step(self, inputs: paddle.Tensor, labels: paddle.Tensor) -> float:
        loss = paddle.nn.functional.cross_entropy(self._model(inputs), labels, ignore_index=IGNORED)
        loss.backward()
        self._optimiser.step()
        self._model.clear_gradients()
        return float(loss)

    def predict(self, inputs: paddle.Tensor) -> np.ndarray:
        self._model.eval()
        with paddle.no_grad():
            logits = self._model(inputs).numpy()
        self._model.train()
        return logits

    def synchronise(self) -> None:
        if self._on_gpu:
            paddle.device.synchronize()

    def peak_memory(self) -> int | None:
        return paddle.device.cuda.max_memory_allocated() if self._on_gpu else None
