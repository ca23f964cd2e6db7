"""Layers in NumPy, on views of torch's weights. ``backward`` follows a ``forward``, and fills in their ``grad``."""

from typing import Any

import numpy as np
import torch
from torch import nn

_FEW_ROWS, _MANY_WEIGHTS = 32, 2**16


def views(parameter: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """A parameter's values and gradient, sharing their memory with torch."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.detach().numpy(), parameter.grad.numpy()


class Linear:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        (self.weight, self._weight_gradient), (self.bias, self._bias_gradient) = views(weight), views(bias)

    @staticmethod
    def of(layer: Any) -> "Linear":
        return Linear(layer.weight, layer.bias)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self.inputs = inputs
        # With few rows, BLAS spends its time repacking the weights unless they come first.
        is_thin = len(inputs) < _FEW_ROWS and self.weight.size > _MANY_WEIGHTS
        outputs = self.weight.dot(inputs.T).T if is_thin else inputs.dot(self.weight.T)
        outputs += self.bias
        return outputs

    def take_gradient(self, gradient: np.ndarray) -> None:
        np.dot(gradient.T, self.inputs, out=self._weight_gradient)
        np.add.reduce(gradient, out=self._bias_gradient)

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        self.take_gradient(gradient)
        return gradient.dot(self.weight)


class SwishLayers:
    def __init__(self, body: Any) -> None:
        self._layers = [Linear.of(layer) for layer in body.layers if isinstance(layer, nn.Linear)]

    def forward(self, values: np.ndarray) -> np.ndarray:
        self._activations = []
        for layer in self._layers:
            values = layer.forward(values)
            sigmoid = np.tanh(0.5 * values)  # This form cannot overflow.
            sigmoid *= 0.5
            sigmoid += 0.5
            values *= sigmoid
            self._activations.append((sigmoid, values))
        return values

    def backward(self, gradient: np.ndarray) -> None:
        for layer, activation in zip(self._layers[::-1], self._activations[::-1], strict=True):
            gradient = _before_swish(gradient, *activation)
            layer.take_gradient(gradient)
            if layer is not self._layers[0]:
                gradient = gradient.dot(layer.weight)

    def input_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """It leaves the weights' ``grad`` alone."""
        for layer, activation in zip(self._layers[::-1], self._activations[::-1], strict=True):
            gradient = _before_swish(gradient, *activation).dot(layer.weight)
        return gradient


def _before_swish(gradient: np.ndarray, sigmoid: np.ndarray, swish: np.ndarray) -> np.ndarray:
    slope = 1 - sigmoid
    slope *= swish
    slope += sigmoid
    slope *= gradient
    return slope


class Lstm:
    """T is the longest of Q sequences, and H half the memory size. The gates are input, forget, cell and output."""

    def __init__(self, lstm: Any) -> None:
        self._entry, self._loop = Linear(lstm.weight_ih_l0, lstm.bias_ih_l0), Linear(lstm.weight_hh_l0, lstm.bias_hh_l0)
        self._size = lstm.hidden_size
        # A sigmoid is a halved tanh of half its input, plus a half, so one tanh serves all gates.
        self._scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), self._size)
        self._offset = 1 - self._scale

    def forward(self, inputs: np.ndarray, states: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """[N, H] outputs for rows in sequences that lie end to end."""
        sequence = np.repeat(np.arange(len(lengths)), lengths)
        self._places = np.arange(len(inputs)) - (lengths.cumsum() - lengths)[sequence], sequence
        longest, count, size = lengths.max(), len(lengths), self._size
        gates = np.zeros((longest, count, 4 * size), np.float32)
        gates[self._places] = self._entry.forward(inputs) + self._loop.bias
        hidden, cells = np.empty((2, longest + 1, count, size), np.float32)
        hidden[0], cells[0] = states[:, :size], states[:, size:]
        self._gates = gates.reshape(longest, count, 4, size)
        admit, keep, candidate, show = self._gates.transpose(2, 0, 1, 3)
        for time, step in enumerate(gates):
            step += hidden[time].dot(self._loop.weight.T)
            step *= self._scale
            np.tanh(step, out=step)
            step *= self._scale
            step += self._offset
            cells[time + 1] = cell = keep[time] * cells[time] + admit[time] * candidate[time]
            np.multiply(show[time], np.tanh(cell), out=hidden[time + 1])
        self._hidden, self._cells = hidden, cells
        return hidden[1:][self._places]

    @property
    def states_after_one_step(self) -> np.ndarray:
        return np.concatenate([self._hidden[1], self._cells[1]], axis=1)

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        admit, keep, candidate, show = self._gates.transpose(2, 0, 1, 3)
        squashed = np.tanh(self._cells[1:])
        # [T, Q, 4, H]: each gate's slope at its input, and then, once multiplied below, its gradient.
        slopes = self._gates * (1 - self._gates)
        slopes[:, :, 0] *= candidate
        slopes[:, :, 1] *= self._cells[:-1]
        slopes[:, :, 2] = admit * (1 - candidate * candidate)
        slopes[:, :, 3] *= squashed
        through_output, at_outputs = show * (1 - squashed * squashed), np.zeros_like(squashed)
        at_outputs[self._places] = gradient
        at_gates = slopes.reshape(*slopes.shape[:2], -1)
        at_hidden, at_cell = np.zeros((2, *squashed.shape[1:]), np.float32)
        for time in reversed(range(len(slopes))):
            at_hidden += at_outputs[time]
            at_cell += at_hidden * through_output[time]
            slopes[time, :, :3] *= at_cell[:, None]
            slopes[time, :, 3] *= at_hidden
            at_hidden = at_gates[time].dot(self._loop.weight)
            at_cell *= keep[time]
        self._loop.inputs, real = self._hidden[:-1][self._places], at_gates[self._places]
        self._loop.take_gradient(real)
        return self._entry.backward(real)


class Trunk:
    """A body and any memory."""

    def __init__(self, body: Any, memory: Any) -> None:
        self._body, self.memory = SwishLayers(body), None if memory is None else Lstm(memory.lstm)

    def forward(self, inputs: np.ndarray, states: Any, lengths: Any) -> np.ndarray:
        features = self._body.forward(inputs)
        return features if self.memory is None else self.memory.forward(features, states, lengths)

    def backward(self, gradient: np.ndarray) -> None:
        self._body.backward(gradient if self.memory is None else self.memory.backward(gradient))
