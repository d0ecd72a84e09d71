"""The shapes of a convolution, and the checks that windows of every kind share."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from numbagrad.core.layout import Shape
from numbagrad.symbols import as_index

Sizes: TypeAlias = int | Sequence[int]
MAX_EXTENT = 2**30  # kernels number the positions along an axis in 32 bits
MAX_STRIDE = 2**26  # so that the positions of a vector's lanes past the end of an axis fit in 32 bits too


class Geometry(NamedTuple):
    """A convolution from `input` to `output`, which both have a batch axis. `padding` is what comes before."""

    input: Shape
    weight: Shape
    output: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    channels_last: bool = False  # the order of the result and of the gradients

    def with_axes(self, axes: Sequence[int]) -> "Geometry":
        """With these axes of the images, counted from 0, in this order."""
        input, weight, output = [(*shape[:2], *[shape[2 + axis] for axis in axes]) for shape in self[:3]]
        stride, padding, dilation = [tuple([setting[axis] for axis in axes]) for setting in self[3:6]]
        return Geometry(input, weight, output, stride, padding, dilation, self.groups, self.channels_last)

    def one_group(self) -> "Geometry":
        input, output = (
            (count, channels // self.groups, *sizes) for count, channels, *sizes in (self.input, self.output)
        )
        return self._replace(input=input, weight=(output[1], *self.weight[1:]), output=output, groups=1)

    def folded(self) -> "Geometry":
        """The same on contiguous tensors, with any leading axes that the filters span counted among the channels."""
        taps = self.weight[2]
        is_spanned = (self.input[2], self.output[2], self.padding[0], self.dilation[0]) == (taps, 1, 0, 1)
        if len(self.stride) == 1 or not is_spanned:
            return self
        rest = self.with_axes(range(1, len(self.stride)))
        input, weight = ((count, channels * taps, *sizes) for count, channels, *sizes in rest[:2])
        return rest._replace(input=input, weight=weight).folded()


def per_axis(value: Sizes, rank: int, name: str, least: int = 0) -> Shape:
    """A setting that is one integer, or one for each of `rank` axes, as a checked tuple."""
    values = tuple(map(as_index, value if isinstance(value, Sequence) else (value,)))
    if len(values) not in (1, rank):
        raise RuntimeError(f"expected {name} to be one integer or {rank} of them, but got {name}={list(values)}")
    limit = MAX_STRIDE if name == "stride" else MAX_EXTENT
    if not least <= min(values) <= max(values) < limit:
        raise RuntimeError(f"{name} must be at least {least} and under {limit}, but got {name}={list(values)}")
    return values * (rank // len(values))


def reach(kernel: Shape, dilation: Shape) -> Shape:
    """How many positions a window spans along each axis."""
    return tuple([(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)])


def of_convolution(
    input: Shape, weight: Shape, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int
) -> Geometry:
    """Check a convolution's settings against its shapes, and find the shape of its output."""
    _check_weight(input, weight, groups, weight[1] * groups)
    rank = len(weight) - 2
    stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
    spans = reach(weight[2:], dilation)
    if padding == "same":
        if max(stride) > 1:
            raise RuntimeError(f"padding='same' needs a stride of 1, but the stride is {list(stride)}")
        added = [span - 1 for span in spans]
    elif isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"padding must be 'same', 'valid' or numbers, but is {padding!r}")
    else:
        added = [2 * p for p in per_axis(0 if isinstance(padding, str) else padding, rank, "padding")]
    padded = [n + p for n, p in zip(input[2:], added, strict=True)]
    if any(n < span for n, span in zip(padded, spans, strict=True)):
        raise RuntimeError(
            f"a kernel that spans {list(spans)} does not fit in an input of size {padded}, padding included"
        )
    _check_extents(padded)
    output = (input[0], weight[0], *[(n - span) // s + 1 for n, span, s in zip(padded, spans, stride, strict=True)])
    return Geometry(input, weight, output, stride, tuple([p // 2 for p in added]), dilation, groups)


def of_transposed(
    input: Shape, weight: Shape, stride: Sizes, padding: Sizes, extra: Sizes, dilation: Sizes, groups: int
) -> Geometry:
    """The convolution whose input gradient a transposed convolution is."""
    _check_weight(input, weight, groups, weight[0])
    rank = len(weight) - 2
    stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
    padding, extra = per_axis(padding, rank, "padding"), per_axis(extra, rank, "output_padding")
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise RuntimeError(
            f"output_padding {list(extra)} must be under the greater of the stride {list(stride)} "
            f"and the dilation {list(dilation)}, along each axis"
        )
    axes = zip(input[2:], stride, reach(weight[2:], dilation), extra, strict=True)
    padded = [(n - 1) * s + span + e for n, s, span, e in axes]
    sizes = [n - 2 * p for n, p in zip(padded, padding, strict=True)]
    if min(sizes) < 1:
        raise RuntimeError(f"padding {list(padding)} leaves an input of {list(input)} with an output of size {sizes}")
    _check_extents(padded)
    return Geometry((input[0], weight[1] * groups, *sizes), weight, input, stride, padding, dilation, groups)


def _check_weight(input: Shape, weight: Shape, groups: int, channels: int) -> None:
    if operator.index(groups) < 1:
        raise RuntimeError(f"groups must be at least 1, but is {groups}")
    if weight[0] < groups or weight[0] % groups:
        raise RuntimeError(f"the first axis of a weight of shape {list(weight)} cannot be cut into {groups} groups")
    if not math.prod(weight[2:]):
        raise RuntimeError(f"a weight of shape {list(weight)} has an empty kernel")
    if input[1] != channels:
        raise RuntimeError(
            f"a weight of shape {list(weight)} with groups={groups} takes {channels} channels, "
            f"but the input of shape {list(input)} has {input[1]}"
        )
    if input[0] and input[1] and not math.prod(input[2:]):
        raise RuntimeError(f"only the batch or the channels may be empty, but the input has shape {list(input)}")


def _check_extents(extents: list[int]) -> None:
    if max(extents) >= MAX_EXTENT:
        raise NotImplementedError(f"convolutions over 2**30 positions or more along an axis, such as {extents}")
