"""Checks the LSTM on sentences of unequal length: its gradients against finite differences, and its state when fed
word by word against that of a whole batch.
"""

import numpy as np
import paddle
from _harness import texts
from _harness.data import PADDING
from _harness.kpis import emit
from _harness.options import parse
from _harness.paddle_trainer import start
from paddle import Tensor, nn

WIDTH = 6
STEP = 1e-3


def objective(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor) -> Tensor:
    """A number that depends, each time differently, on every output and on both last states."""
    outputs, (hidden, cell) = lstm(inputs, sequence_length=lengths)
    values = paddle.concat([outputs.flatten(), hidden.flatten(), cell.flatten()])
    return (values * paddle.to_tensor(np.cos(np.arange(values.shape[0])), values.dtype)).sum()


@paddle.no_grad()
def numeric_gradient(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, tensor: Tensor) -> np.ndarray:
    """Five-point differences, whose error falls with the fourth power of the step."""
    start_values = tensor.numpy()
    gradient = np.zeros_like(start_values)
    for index in np.ndindex(gradient.shape):
        for steps, factor in ((-2, 1), (-1, -8), (1, 8), (2, -1)):
            moved = start_values.copy()
            moved[index] += steps * STEP
            tensor.set_value(moved)
            gradient[index] += factor * objective(lstm, inputs, lengths).item() / (12 * STEP)
    tensor.set_value(start_values)
    return gradient


def gradient_error(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor) -> float:
    """The worst relative error among the input and the weights. The differences are always taken in float64."""
    objective(lstm, inputs, lengths).backward()
    paddle.set_default_dtype("float64")
    exact, exact_inputs = nn.LSTM(WIDTH, WIDTH), inputs.detach().astype("float64")
    for copy, weight in zip(exact.parameters(), lstm.parameters(), strict=True):
        copy.set_value(weight.numpy().astype(np.float64))
    errors = []
    for tensor, copy in zip([inputs, *lstm.parameters()], [exact_inputs, *exact.parameters()], strict=True):
        numeric = numeric_gradient(exact, exact_inputs, lengths, copy)
        errors.append(np.abs(tensor.grad.numpy() - numeric).max() / np.abs(numeric).max())
    return float(np.max(errors))


@paddle.no_grad()
def state_gap(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor) -> float:
    _, batched = lstm(inputs, sequence_length=lengths)
    gaps = []
    for row, length in enumerate(lengths.tolist()):
        state = None
        for word in range(length):
            _, state = lstm(inputs[row : row + 1, word : word + 1], state)
        gaps += [
            (alone[:, 0] - together[:, row]).abs().max().item() for alone, together in zip(state, batched, strict=True)
        ]
    return float(np.max(gaps))


def main() -> None:
    options = parse(__doc__, ["lstm"], ["polarity"], several_cards=False, batch_size=3)
    start(options)
    data = texts.polarity(options)
    generator = np.random.default_rng(options.seed)
    words = data.train.inputs[generator.choice(len(data.train), options.batch_size, replace=False)]
    counts = (words != PADDING).sum(axis=1)
    vectors = generator.normal(size=(data.features, WIDTH))[words[:, : counts.max()]]
    inputs, lengths = paddle.to_tensor(vectors, options.dtype, stop_gradient=False), paddle.to_tensor(counts)
    lstm = nn.LSTM(WIDTH, WIDTH)
    emit(state_gap=state_gap(lstm, inputs, lengths), gradient_error=gradient_error(lstm, inputs, lengths))


if __name__ == "__main__":
    main()
