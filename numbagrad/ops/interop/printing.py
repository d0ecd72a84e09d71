"""Tensors as text, laid out as PyTorch does it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes, observer, samples
from numbagrad.core.tensor import Parameter, Tensor, array_of
from numbagrad.ops.registry import method, publish_as


@dataclasses.dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {"default": _Options(), "short": _Options(precision=2, edgeitems=2), "full": _Options(threshold=math.inf)}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print. An option that is not given stays as it is, except `sci_mode`.

    `precision` is the number of digits after the point. A tensor of more than `threshold` elements shows only
    `edgeitems` at each end of each dimension. Lines wrap at `linewidth`. `sci_mode` turns scientific notation on or
    off, and None chooses by the values. `profile` first resets them all: to "default", "short" or "full" (no elision).

    >>> numbagrad.set_printoptions(precision=2)
    >>> numbagrad.tensor([3.14159])
    tensor([3.14])
    >>> numbagrad.set_printoptions(profile="default")
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"profile is {profile!r}, which is not one of {', '.join(_PROFILES)}")
    observer.unreplayable("sets the options for printing")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = dataclasses.replace(_PROFILES.get(profile or "", _options), sci_mode=sci_mode, **changes)


publish_as("set_printoptions", set_printoptions, method=False)


def _float_style(ordinary: NDArray[np.float64]) -> Callable[[float], str]:
    """How to write floats, given those among them that are finite and not zero."""
    whole, sizes = bool(np.all(ordinary == np.ceil(ordinary))), np.abs(ordinary)
    scientific = _options.sci_mode if sizes.size else False
    if scientific is None:
        scientific = sizes.max() / 1000 > sizes.min() or sizes.max() > 1e8 or sizes.min() < 1e-4
    if scientific:
        return lambda x: f"{x:.{_options.precision}e}"
    return (lambda x: f"{x:#.0f}") if whole else (lambda x: f"{x:.{_options.precision}f}")


def _cells(values: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Each value as text, and the width of a column. Zeros, infinities and NaN may overrun that."""
    if values.dtype.kind == "c":
        (real, width), (imag, more) = (_cells(part.astype(np.float64)) for part in (values.real, values.imag))
        signed = [text if text[0] == "-" else f"+{text}" for text in map(str.lstrip, imag.flat)]
        cells = [f"{x}{y}j" for x, y in zip(real.flat, signed, strict=True)]
        return np.array(cells, object).reshape(values.shape), width + more + 1
    floating = values.dtype.kind == "f"
    measured = values[np.isfinite(values) & (values != 0)] if floating else values.ravel()
    write: Callable[[Any], str] = _float_style(measured) if floating else str
    width = max([len(write(x)) for x in measured.tolist()], default=1)
    return np.array([write(x).rjust(width) for x in values.ravel().tolist()], object).reshape(values.shape), width


def _nested(cells: NDArray[np.object_], cut: list[bool], width: int, indent: int) -> str:
    """`cut` tells for each axis whether its middle has been left out."""
    innermost = cells.ndim == 1
    parts = list(cells) if innermost else [_nested(part, cut[1:], width, indent + 1) for part in cells]
    if cut[0]:
        parts.insert(_options.edgeitems, " ..." if innermost and _options.edgeitems else "...")
    if innermost:
        count = max((_options.linewidth - indent) // (width + 2), 1)
        parts = [", ".join(parts[start : start + count]) for start in range(0, len(parts), count)]
    return "[" + ("," + "\n" * max(cells.ndim - 1, 1) + " " * (indent + 1)).join(parts) + "]"


def _contents(tensor: Tensor, indent: int) -> str:
    if tensor.is_meta or not tensor.numel():
        return "..." if tensor.is_meta else "[]"
    values, edge = array_of(tensor), _options.edgeitems
    cut = [tensor.numel() > _options.threshold and n > 2 * edge for n in tensor.shape]
    if any(cut):
        shown = [
            np.r_[:edge, n - edge : n] if short else np.arange(n) for n, short in zip(tensor.shape, cut, strict=True)
        ]
        values = values[np.ix_(*shown)]
    if tensor.dtype is dtypes.bfloat16:
        values = np.asarray(values.astype(np.int32) << 16).view(np.float32)
    cells, width = _cells(values.astype(np.float64) if values.dtype.kind == "f" else values)
    return _nested(cells, cut, width, indent) if tensor.ndim else cells.item()


def _remarks(tensor: Tensor) -> list[str]:
    """What follows the values: the size and dtype where the values do not show them, and the place in the graph."""
    remarks = [] if tensor.numel() or tensor.ndim == 1 else [f"size={tuple(tensor.shape)}"]
    if tensor.is_meta:
        remarks = ["device='meta'", f"size={tuple(tensor.shape)}"]
    evident = not tensor.is_meta and tensor.numel() and tensor.dtype in map(dtypes.of_number, (int, bool, complex))
    if tensor.dtype is not dtypes.get_default_dtype() and not evident:
        remarks.append(f"dtype={tensor.dtype}")
    return remarks + history_remarks(tensor)


def history_remarks(tensor: Tensor) -> list[str]:
    if tensor.grad_fn is not None:
        return [f"grad_fn=<{tensor.grad_fn.name()}>"]
    return ["requires_grad=True"] * tensor.requires_grad


def text_of_values(tensor: Tensor, indent: int) -> str:
    """A tensor that is a part of another, and starts `indent` columns in."""
    size = "" if tensor.numel() else f", size={tuple(tensor.shape)}"
    return f"tensor({_contents(tensor, indent + len('tensor('))}{size})"


def with_remarks(text: str, remarks: list[str], indent: int, on_new_line: bool = False) -> str:
    """Close a tensor's text, after as many lines as its remarks take."""
    used = math.inf if on_new_line else len(text.rpartition("\n")[2]) + 2
    for remark in remarks:
        fits = used + 2 + len(remark) <= _options.linewidth
        text += (", " if fits else ",\n" + " " * indent) + remark
        used = (used + 2 if fits else indent) + len(remark)
    return text + ")"


@method()
def __repr__(self: Tensor) -> str:
    if self._storage.batch:
        return f"BatchedTensor({samples.all_of(self)!r})"
    text = ("tensor" if type(self) in (Tensor, Parameter) else type(self).__name__) + "("
    text = with_remarks(text + _contents(self, len(text)), _remarks(self), len(text))
    return "Parameter containing:\n" * isinstance(self, Parameter) + text
