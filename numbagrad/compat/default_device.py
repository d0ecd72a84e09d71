"""The device of new tensors: `with device(...)` and `set_default_device`."""

from collections.abc import Callable
from typing import Any

from numbagrad.core.device import CPU, META, DeviceLike, device, device_of
from numbagrad.core.overrides import Arguments, Keywords, TorchFunctionMode
from numbagrad.core.tensor import Tensor
from numbagrad.runtime.abi import modes

__effects__ = "observed"


class _Default(TorchFunctionMode):
    is_replayable = True

    def __init__(self, default: device) -> None:
        self.device = default

    def __torch_function__(
        self, func: Callable[..., Any], types: tuple[type, ...], args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        follows = args and isinstance(args[0], Tensor) and func.__name__ not in ("tensor", "as_tensor", "asarray")
        if getattr(func, "is_factory", False) and not follows and kwargs.get("device") is None:
            kwargs = kwargs | {"device": self.device}
        return func(*args, **kwargs)


_IN_BLOCK, _FROM_NOW_ON = {CPU: _Default(CPU), META: _Default(META)}, _Default(META)


def get_default_device() -> device:
    """The device of new tensors: the CPU, unless this thread has chosen the meta device."""
    return next((mode.device for mode in reversed(modes.get()) if isinstance(mode, _Default)), CPU)


def set_default_device(device: DeviceLike) -> None:
    """Have this thread's factories make their tensors on "cpu" or on "meta". `with device(...)` does so for a block."""
    others = tuple([mode for mode in modes.get() if mode is not _FROM_NOW_ON])
    modes.set((_FROM_NOW_ON,) * (device_of(device) is META) + others)


def _enter(self: device) -> device:
    _IN_BLOCK[device_of(self)].__enter__()
    return self


def _exit(self: device, *_: object) -> None:
    _IN_BLOCK[device_of(self)].__exit__()


device.__enter__, device.__exit__ = _enter, _exit  # type: ignore[attr-defined]
