"""Recurrent layers, and their cells."""

import math
import numbers
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numbagrad
from numbagrad.core import dtypes, observer
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.functional import linear
from numbagrad.nn.modules.members import is_usual
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import unusual
from numbagrad.nn.utils.rnn import PackedSequence
from numbagrad.ops.nn.recurrent import GATES, recurrence
from numbagrad.ops.shape.concatenate import cat
from numbagrad.runtime.overridable import overridable

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _add_weights(
    layer: Module, shapes: dict[str, tuple[int, ...]], device: DeviceLike, dtype: dtypes.dtype | None
) -> None:
    for name, shape in shapes.items():
        setattr(layer, name, Parameter(numbagrad.empty(shape, device=device, dtype=dtype)))


def _reset(layer: Module) -> None:
    bound = 1 / math.sqrt(layer.hidden_size) if layer.hidden_size > 0 else 0
    for weight in layer.parameters():
        init.uniform_(weight, -bound, bound)


def _describe(layer: Module, **defaults: object) -> str:
    return ", ".join([str(layer.input_size), str(layer.hidden_size), *unusual(layer, **defaults)])


@overridable
def _recurrence(*operands: object) -> Any:
    """Overrides, and autocast, see a whole direction of a layer as one call."""
    return recurrence(*operands)


def _plain_mode(nonlinearity: str, error: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise error(f"nonlinearity must be 'tanh' or 'relu', but got {nonlinearity!r}")
    return "RNN_" + nonlinearity.upper()


class RNNBase(Module):
    """The base of `RNN`, `LSTM` and `GRU`: `num_layers` recurrent layers, each reading the outputs of the one before.

    A call takes `(input, hx=None)` and returns `(output, final state)`. With D = 2 if `bidirectional`, else 1:

        input    (steps, batch, input_size), or a PackedSequence
        output   (steps, batch, D * hidden_size), from the last layer, and packed if the input is
        state    (D * num_layers, batch, hidden_size), zeros unless given

    `batch_first` swaps the first two axes of the input and the output, but not of the state. All three may lack the
    batch axis. In training, `dropout` acts between layers. With G gates, layer k has these parameters, and for the
    second direction the same with "_reverse" added:

        weight_ih_l{k}               (G * hidden_size, input_size), or after layer 0 (G * hidden_size, D * hidden_size)
        weight_hh_l{k}               (G * hidden_size, hidden_size)
        bias_ih_l{k}, bias_hh_l{k}   (G * hidden_size,), with `bias`
    """

    _flat_weights: list[Any]
    _flat_weight_refs: list[weakref.ref[Tensor] | None]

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
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional, self.proj_size = bias, batch_first, bidirectional, proj_size
        _check_settings(self, dropout)
        self.dropout = float(dropout)
        span, width, directions = GATES[mode] * hidden_size, proj_size or hidden_size, 2 if bidirectional else 1
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            shapes = [(span, width * directions if layer else input_size), (span, width), (span,), (span,)]
            present = [True, True, bias, bias, proj_size > 0]
            for suffix in (f"_l{layer}", f"_l{layer}_reverse")[:directions]:
                every = zip(_WEIGHTS, [*shapes, (proj_size, hidden_size)], present, strict=True)
                named = {name + suffix: shape for name, shape, wanted in every if wanted}
                _add_weights(self, named, device, dtype)
                self._all_weights.append(list(named))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self._init_flat_weights()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within 1 / sqrt(hidden_size) of zero."""
        _reset(self)

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters, as one list for each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing. In PyTorch it packs the weights for cuDNN."""

    def _init_flat_weights(self) -> None:
        """Rebuild `_flat_weights` from the attributes. Calls compute with that list, since libraries assign to it."""
        _list_weights(self, _attributes(self))
        self.flatten_parameters()

    def _weights_have_changed(self) -> bool:
        for name, reference in zip(self._flat_weights_names, self._flat_weight_refs, strict=False):
            if (weight := getattr(self, name, None)) is not None and (reference is None or reference() is not weight):
                return True
        return False

    def _update_flat_weights(self) -> None:
        if self._weights_have_changed():
            self._init_flat_weights()

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in (names := self.__dict__.get("_flat_weights_names", ())) and "_flat_weights" in self.__dict__:
            self._flat_weights[names.index(name)] = value

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._init_flat_weights()
        return self

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__() | {"_flat_weights": _stored_weights(self)}
        return {name: value for name, value in state.items() if name != "_flat_weight_refs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_flat_weights_names", [name for names in self._all_weights for name in names])
        _list_weights(self, _stored_weights(self))

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raise unless the input's dtype, rank and features fit. `batch_sizes` is None unless it is packed."""
        layout, first, rank = input._layout, self._flat_weights[0], 3 if batch_sizes is None else 2
        if first is not None and layout.dtype is not first._layout.dtype:
            raise ValueError(f"the input is {input.dtype}, but the weights are {first.dtype}: convert one of them")
        if layout.ndim != rank or layout.shape[-1] != self.input_size:
            raise RuntimeError(f"expected a {rank}D input of {self.input_size} features, but got {list(input.shape)}")

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape that h must have for this input."""
        return _state_shape(self, input, batch_sizes, self.proj_size or self.hidden_size)

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: tuple[int, int, int], msg: str = "Expected hidden size {}, got {}"
    ) -> None:
        """Raise unless the state has that shape. `msg` is formatted with the expected shape and the actual one."""
        if hx._layout.shape != expected_hidden_size:
            raise RuntimeError(msg.format(expected_hidden_size, list(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raise unless the input and the initial state fit the layer and each other."""
        self.check_input(input, batch_sizes)
        self.check_hidden_size(hidden, self.get_expected_hidden_size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """The state with its batch reordered by `permutation`, if there is one."""
        return hx if permutation is None else _each(hx, lambda state: state.index_select(1, permutation))

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        weights = _weights_for_call(self)
        if self.mode == "LSTM" and hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise RuntimeError("LSTM expects its state as a pair (h_0, c_0)")
        if isinstance(input, PackedSequence):
            data, hx = _run(self, weights, input.data, hx, *input[1:])
            return PackedSequence(data, *input[1:]), hx
        if input.ndim == 3:
            return _run(self, weights, input, hx)
        if input.ndim != 2:
            raise ValueError(f"{type(self).__name__} takes an input with 2 or 3 axes, but got {list(input.shape)}")
        axis = 0 if self.batch_first else 1
        output, hx = _run(
            self, weights, input.unsqueeze(axis), None if hx is None else _each(hx, lambda x: x.unsqueeze(1))
        )
        return output.squeeze(axis), _each(hx, lambda state: state.squeeze(1))

    def extra_repr(self) -> str:
        return _describe(self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)


def _check_settings(layer: RNNBase, dropout: object) -> None:
    if layer.mode not in GATES:
        raise ValueError(f"the modes are {list(GATES)}, not {layer.mode!r}")
    if not isinstance(dropout, numbers.Real) or isinstance(dropout, bool) or not 0 <= float(dropout) <= 1:
        raise ValueError(f"dropout must be a probability, from 0 to 1, but got {dropout!r}")
    if dropout and layer.num_layers == 1:
        warnings.warn(f"dropout={dropout} has no effect with num_layers=1: it acts between layers", stacklevel=3)
    for name in ("input_size", "hidden_size", "num_layers"):
        if not isinstance(value := getattr(layer, name), numbers.Integral):
            raise TypeError(f"{name} must be an integer, but got {value!r}")
        if int(value) <= 0:
            raise ValueError(f"{name} must be positive, but got {value}")
    if layer.proj_size and layer.mode != "LSTM":
        raise ValueError(f"only an LSTM has a projection, but {layer.mode} was given proj_size={layer.proj_size}")
    if not 0 <= layer.proj_size < layer.hidden_size:
        raise ValueError(f"proj_size has to be from 0 to below {layer.hidden_size}, but got {layer.proj_size}")


def _attributes(layer: RNNBase) -> list[Tensor | None]:
    return [getattr(layer, name, None) for name in layer._flat_weights_names]


def _weights_for_call(layer: RNNBase) -> list[Tensor | None]:
    """The weights to compute with.

    Parametrized weights are new at every call, and `compile` cannot replay the rebuilding of `_flat_weights`. So while
    it records, they are read from the attributes and the list is left stale.
    """
    listing = ("_update_flat_weights", "_init_flat_weights", "flatten_parameters")
    if observer.current() and all(is_usual(layer, method, RNNBase) for method in listing):
        return _attributes(layer) if layer._weights_have_changed() else layer._flat_weights
    layer._update_flat_weights()
    return layer._flat_weights


def _list_weights(layer: RNNBase, weights: list[Tensor | None]) -> None:
    layer._flat_weights = weights
    layer._flat_weight_refs = [None if weight is None else weakref.ref(weight) for weight in weights]


def _stored_weights(layer: RNNBase) -> list[Tensor | None]:
    """The weights that the layer holds, with None for those that a parametrization computes."""
    return [layer._parameters.get(name, vars(layer).get(name)) for name in layer._flat_weights_names]


def _each(hx: Tensor | Sequence[Tensor], change: Callable[[Tensor], Tensor]) -> Tensor | tuple[Tensor, ...]:
    """Apply `change` to a state, which is one tensor or an LSTM's pair."""
    return change(hx) if isinstance(hx, Tensor) else tuple([change(state) for state in hx])


def _state_shape(layer: RNNBase, x: Tensor, sizes: Tensor | None, width: int) -> tuple[int, int, int]:
    batch = x._layout.shape[0 if layer.batch_first else 1] if sizes is None else int(sizes[0])
    return layer.num_layers * (2 if layer.bidirectional else 1), batch, width


def _run(
    layer: RNNBase,
    weights: list[Tensor | None],
    x: Tensor,
    hx: Any,
    sizes: Tensor | None = None,
    order: Tensor | None = None,
    inverse: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """Check and run a 3-D input, or the data of a PackedSequence with its batch sizes and two permutations."""
    paired, swapped = layer.mode == "LSTM", layer.batch_first and sizes is None
    if hx is None:
        h = x.new_zeros(shape := _state_shape(layer, x, sizes, layer.proj_size or layer.hidden_size))
        hx = (h, x.new_zeros((*shape[:2], layer.hidden_size))) if paired else h
    else:
        hx = layer.permute_hidden(hx, order)
    layer.check_forward_args(x, hx, sizes)
    x, states = _layers(layer, weights, x.transpose(0, 1) if swapped else x, list(hx) if paired else [hx], sizes)
    return x.transpose(0, 1) if swapped else x, layer.permute_hidden(tuple(states) if paired else states[0], inverse)


def _layers(
    layer: RNNBase, flat: list[Tensor | None], x: Tensor, states: list[Tensor], sizes: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """Run every layer and direction. `states` is [h] or [h, c], and the final ones come back in that form."""
    directions, batch = 2 if layer.bidirectional else 1, states[0]._layout.shape[1]
    count = layer.num_layers * directions
    each = len(flat) // count
    initial: list[Any] = [state.split(1) if count > 1 else (state,) for state in states] + [(None,) * count]
    finals, outputs = [], []
    for i in range(count):
        weights = flat[i * each : (i + 1) * each]
        biases, projection = weights[2:4] if layer.bias else (None, None), weights[-1] if layer.proj_size else None
        operands = x, initial[0][i], initial[1][i], weights[0], weights[1], *biases, projection, sizes
        output, *final = _recurrence(*operands, layer.mode, i % directions == 1, batch)
        outputs.append(output if projection is None else linear(output, projection))
        finals.append(final)
        if len(outputs) == directions:
            x, outputs = cat(outputs, -1) if directions == 2 else outputs[0], []
            x = F.dropout(x, layer.dropout, layer.training) if layer.dropout and i + 1 < count else x
    return x, [cat(parts) for parts in zip(*finals, strict=True)] if count > 1 else finals[0]


class RNN(RNNBase):
    """Plain recurrent layers. `nonlinearity` is "tanh" or "relu".

        h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)

    An input of (steps, batch, input_size) gives outputs of (steps, batch, hidden_size), and the final h. `RNNBase` has
    the options and all the shapes, with G = 1. `proj_size` must be 0.
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        options = bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__(_plain_mode(nonlinearity, ValueError), input_size, hidden_size, num_layers, *options)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory layers. The state is a pair (h, c).

        i, f, g, o = the four quarters of (W_ih x + b_ih + W_hh h + b_hh)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    `RNNBase` has the options and all the shapes, with G = 4. With `proj_size`, h is then multiplied by
    `weight_hr_l{k}`, of (proj_size, hidden_size), so that h and the outputs have that many features.

    >>> output, (h, c) = nn.LSTM(3, 4, bidirectional=True)(numbagrad.ones(5, 1, 3))
    >>> output.shape, h.shape
    (torch.Size([5, 1, 8]), torch.Size([2, 1, 4]))
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        options = bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__("LSTM", input_size, hidden_size, num_layers, *options)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape that c must have for this input."""
        return _state_shape(self, input, batch_sizes, self.hidden_size)

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        super().check_forward_args(input, hidden[0], batch_sizes)
        self.check_hidden_size(hidden[1], self.get_expected_cell_size(input, batch_sizes))


class GRU(RNNBase):
    """Layers of gated recurrent units. The weights and biases hold the gates in the order r, z, n.

        r = sigmoid(W_ir x + b_ir + W_hr h + b_hr)
        z = sigmoid(W_iz x + b_iz + W_hz h + b_hz)
        n = tanh(W_in x + b_in + r * (W_hn h + b_hn))
        h = (1 - z) * n + z * h

    An input of (steps, batch, input_size) gives outputs of (steps, batch, hidden_size), and the final h. `RNNBase` has
    the options and all the shapes, with G = 3. `proj_size` must be 0.
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        options = bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__("GRU", input_size, hidden_size, num_layers, *options)


class RNNCellBase(Module):
    """The base of the cells, which take one step: from an input and a state, zeros unless given, to the next state.

    The input is ([batch], input_size) and a state ([batch], hidden_size). With G = `num_chunks` gates, `weight_ih` is
    (G * hidden_size, input_size), `weight_hh` is (G * hidden_size, hidden_size), and `bias_ih` and `bias_hh` are
    (G * hidden_size,).
    """

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter
    bias_hh: Parameter

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        span = num_chunks * hidden_size
        _add_weights(self, {"weight_ih": (span, input_size), "weight_hh": (span, hidden_size)}, device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, Parameter(self.weight_ih.new_empty(span)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within 1 / sqrt(hidden_size) of zero."""
        _reset(self)

    def extra_repr(self) -> str:
        return _describe(self, bias=True, nonlinearity="tanh")


def _step(layer: RNNCellBase, mode: str, x: Tensor, h: Tensor | None, c: Tensor | None = None) -> Any:
    for tensor in (x, h, c):
        if tensor is not None and tensor._layout.ndim not in (1, 2):
            raise ValueError(f"{type(layer).__name__} takes tensors with 1 or 2 axes, but got {list(tensor.shape)}")
    if x._layout.ndim == 1:
        batched: list[Any] = [None if tensor is None else tensor.unsqueeze(0) for tensor in (x, h, c)]
        return tuple([state.squeeze(0) for state in _step(layer, mode, *batched)])
    weights = layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh
    return _recurrence(x, h, c, *weights, None, None, mode, False, x._layout.shape[0])[1:]


class RNNCell(RNNCellBase):
    """One step of `RNN`: from ([batch], input_size) and h of ([batch], hidden_size) to the next h.

    `RNNCellBase` has the parameters' shapes, with G = 1.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return _step(self, _plain_mode(self.nonlinearity, RuntimeError), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of `LSTM`: from ([batch], input_size) and (h, c), each ([batch], hidden_size), to the next (h, c).

    `RNNCellBase` has the parameters' shapes, with G = 4.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        h, c = (None, None) if hx is None else hx
        return _step(self, "LSTM", input, h, c)


class GRUCell(RNNCellBase):
    """One step of `GRU`: from ([batch], input_size) and h of ([batch], hidden_size) to the next h.

    `RNNCellBase` has the parameters' shapes, with G = 3.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return _step(self, "GRU", input, hx)[0]
