"""Recurrent layers, and their cells."""

import math
import numbers
import warnings
from typing import Any

import numbagrad
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import unusual
from numbagrad.nn.utils.rnn import PackedSequence
from numbagrad.ops.joining import cat
from numbagrad.ops.matmul import linear
from numbagrad.ops.recurrent import GATES, recurrence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class _Recurrent(Module):
    input_size: int
    hidden_size: int

    def _add_weights(self, shapes: dict[str, tuple[int, ...]], device: Any, dtype: Any) -> None:
        for name, shape in shapes.items():
            setattr(self, name, Parameter(numbagrad.empty(shape, device=device, dtype=dtype)))

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size > 0 else 0
        for weight in self.parameters():
            init.uniform_(weight, -bound, bound)

    def _describe(self, **defaults: Any) -> str:
        return ", ".join([str(self.input_size), str(self.hidden_size), *unusual(self, **defaults)])


def _plain_mode(nonlinearity: str, error: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise error(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
    return "RNN_" + nonlinearity.upper()


class RNNBase(_Recurrent):
    """Layers that take (steps, batch, input_size), (steps, input_size) or a PackedSequence.

    They return the last layer's outputs, and the final states as (layers * directions, batch, size).
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional, self.proj_size = bias, batch_first, bidirectional, proj_size
        self._check_settings(dropout)
        self.dropout = float(dropout)
        span, width, directions = GATES[mode] * hidden_size, proj_size or hidden_size, 2 if bidirectional else 1
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            shapes = [(span, width * directions if layer else input_size), (span, width), (span,), (span,)]
            present = [True, True, bias, bias, proj_size > 0]
            for suffix in (f"_l{layer}", f"_l{layer}_reverse")[:directions]:
                every = zip(_WEIGHTS, [*shapes, (proj_size, hidden_size)], present, strict=True)
                named = {name + suffix: shape for name, shape, wanted in every if wanted}
                self._add_weights(named, device, dtype)
                self._all_weights.append(list(named))
        self.reset_parameters()

    def _check_settings(self, dropout: Any) -> None:
        if self.mode not in GATES:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        if not isinstance(dropout, numbers.Real) or isinstance(dropout, bool) or not 0 <= float(dropout) <= 1:
            raise ValueError(f"dropout should be a number in range [0, 1], but got {dropout!r}")
        if dropout and self.num_layers == 1:
            warnings.warn(f"dropout={dropout} has no effect with num_layers=1: it acts between layers", stacklevel=3)
        for name in ("input_size", "hidden_size", "num_layers"):
            if not isinstance(value := getattr(self, name), numbers.Integral):
                raise TypeError(f"{name} should be of type int, got: {type(value).__name__}")
            if int(value) <= 0:
                raise ValueError(f"{name} must be greater than zero, but got {value}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(f"proj_size has to be from 0 to below {self.hidden_size}, but got {self.proj_size}")

    @property
    def all_weights(self) -> list[list[Parameter]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> list[Parameter]:
        return [getattr(self, name, None) for name in self._flat_weights_names]  # type: ignore[misc]

    @_flat_weights.setter
    def _flat_weights(self, weights: Any) -> None:
        """Weight dropout assigns this to refresh PyTorch's cache. Here each call reads the attributes."""
        if any(x is not y for x, y in zip(weights, self._flat_weights, strict=True)):
            raise NotImplementedError("_flat_weights must be the module's own attributes: assign those instead")

    def flatten_parameters(self) -> None:
        """Does nothing: it is for cuDNN."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        paired = self.mode == "LSTM"
        if paired and hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise RuntimeError("LSTM expects its state as a pair (h_0, c_0)")
        states = [] if hx is None else list(hx) if paired else [hx]
        if isinstance(input, PackedSequence):
            data, batch_sizes, order, inverse = input
            states = states if order is None else [state.index_select(1, order) for state in states]
            data, states = self._layers(data, states, batch_sizes, int(batch_sizes[0]))
            output: Any = PackedSequence(data, batch_sizes, order, inverse)
            states = states if inverse is None else [state.index_select(1, inverse) for state in states]
        elif input.ndim == 3:
            x = input.transpose(0, 1) if self.batch_first else input
            output, states = self._layers(x, states, None, x._layout.shape[1])
            output = output.transpose(0, 1) if self.batch_first else output
        elif input.ndim == 2:
            output, states = self._layers(input.unsqueeze(1), [state.unsqueeze(1) for state in states], None, 1)
            output, states = output.squeeze(1), [state.squeeze(1) for state in states]
        else:
            raise ValueError(f"{type(self).__name__}: Expected input to be 2D or 3D, got {input.ndim}D instead")
        return output, tuple(states) if paired else states[0]

    def _layers(self, x: Tensor, states: list[Tensor], sizes: Tensor | None, batch: int) -> tuple[Tensor, list[Tensor]]:
        count, directions = len(self._all_weights), 2 if self.bidirectional else 1
        for state, width in zip(states, (self.proj_size or self.hidden_size, self.hidden_size), strict=False):
            if state._layout.shape != (count, batch, width):
                raise RuntimeError(f"Expected hidden size {(count, batch, width)}, got {list(state.shape)}")
        initial: list[Any] = [state.split(1) if count > 1 else (state,) for state in states] + [(None,) * count] * 2
        finals, outputs = [], []
        for i, weights in enumerate(self.all_weights):
            if x._layout.dtype is not weights[0]._layout.dtype:
                raise ValueError(f"input must have the type {weights[0].dtype}, got type {x.dtype}")
            biases, projection = weights[2:4] if self.bias else (None, None), weights[-1] if self.proj_size else None
            operands = x, initial[0][i], initial[1][i], weights[0], weights[1], *biases, projection, sizes
            output, *final = recurrence(*operands, self.mode, i % directions == 1, batch)
            outputs.append(output if projection is None else linear(output, projection))
            finals.append(final)
            if len(outputs) == directions:
                x, outputs = cat(outputs, -1) if self.bidirectional else outputs[0], []
                x = F.dropout(x, self.dropout, self.training) if self.dropout and i + 1 < count else x
        return x, [cat(parts) for parts in zip(*finals, strict=True)] if count > 1 else finals[0]

    def extra_repr(self) -> str:
        return self._describe(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)


class RNN(RNNBase):
    """h = tanh(W_ih x + b_ih + W_hh h + b_hh), or the same with relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity, ValueError), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """c = f * c + i * g and h = o * tanh(c), with the gates in the order i, f, g, o. The state is (h, c)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """n = tanh(W_in x + b_in + r * (W_hn h + b_hn)) and h = (1 - z) * n + z * h. The gates' order is r, z, n."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step of a layer, for an input of (batch, input_size) or (input_size,)."""

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter
    bias_hh: Parameter

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        span = num_chunks * hidden_size
        self._add_weights({"weight_ih": (span, input_size), "weight_hh": (span, hidden_size)}, device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, Parameter(self.weight_ih.new_empty(span)) if bias else None)
        self.reset_parameters()

    def _step(self, mode: str, x: Tensor, h: Tensor | None, c: Tensor | None = None) -> Any:
        for tensor in (x, h, c):
            if tensor is not None and tensor._layout.ndim not in (1, 2):
                raise ValueError(f"{type(self).__name__}: Expected 1D or 2D tensors, got {tensor.ndim}D instead")
        if x._layout.ndim == 1:
            batched: list[Any] = [None if tensor is None else tensor.unsqueeze(0) for tensor in (x, h, c)]
            return tuple([state.squeeze(0) for state in self._step(mode, *batched)])
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        return recurrence(x, h, c, *weights, None, None, mode, False, x._layout.shape[0])[1:]

    def extra_repr(self) -> str:
        return self._describe(bias=True, nonlinearity="tanh")


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_plain_mode(self.nonlinearity, RuntimeError), input, hx)[0]


class LSTMCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        h, c = (None, None) if hx is None else hx
        return self._step("LSTM", input, h, c)


class GRUCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
