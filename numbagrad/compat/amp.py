"""Automatic mixed precision. Scripts turn it on for GPUs, and with none it does nothing."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numbagrad.compat import hints, module_paths
from numbagrad.core import dtypes
from numbagrad.core.device import device as Device
from numbagrad.core.modes import no_grad
from numbagrad.core.tensor import Tensor

if TYPE_CHECKING:
    from numbagrad.optim import Optimizer

__effects__ = "guarded"


def _stays_enabled(name: str, device: Device | str, enabled: bool) -> bool:
    if enabled and Device(device).type != "cpu":
        warnings.warn(f"{name} is enabled for '{device}', which is not available. Disabling.", stacklevel=3)
        return False
    return enabled


class autocast(contextlib.ContextDecorator):  # noqa: N801
    """A context or decorator that changes nothing. Enabled, it warns for a GPU, and raises for 16 bits on the CPU."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        # On the CPU, PyTorch disables it for any dtype but the 16-bit ones.
        if _stays_enabled("autocast", device_type, enabled) and (dtype is None or dtype.itemsize == 2):
            raise NotImplementedError(
                "numbagrad does not support autocast on the CPU, where 16-bit floats are only for storage: "
                "pass enabled=False"
            )

    def __enter__(self) -> "autocast":
        return self

    def __exit__(self, *_: object) -> None:
        pass


is_autocast_enabled = is_autocast_cpu_enabled = is_autocast_available = hints.no
custom_fwd = custom_bwd = hints.unchanged  # they act only under autocast


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that autocast would use: bfloat16 on the CPU, and float16 elsewhere."""
    return dtypes.bfloat16 if device_type == "cpu" else dtypes.float16


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """The dtype that autocast would use on a GPU: float16."""
    return get_autocast_dtype("cuda")


class GradScaler:
    """Scales the loss up and the gradients back down, and skips any step whose gradients overflowed."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = _stays_enabled("GradScaler", device, enabled)
        self._state: dict[str, Any] = {
            "scale": init_scale,
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._finite: dict[int, bool] = {}  # for each optimizer unscaled since the last update

    def is_enabled(self) -> bool:
        """Whether it scales at all. One that was made for a GPU does not."""
        return self._enabled

    def get_scale(self) -> float:
        """The current factor, which is 1 if it is disabled."""
        return self._state["scale"] if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """Multiply by the current factor: one tensor, or each in a list or tuple."""
        if not self._enabled:
            return outputs
        return outputs * self.get_scale() if isinstance(outputs, Tensor) else type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer: "Optimizer") -> None:
        """Divide the optimizer's gradients by the factor, as clipping needs. At most once for each `update`."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("unscale_() has already been called for this optimizer: call update() first")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        with no_grad():
            finite = [grad.mul_(1 / self.get_scale()).isfinite().all() for grad in grads]
        self._finite[id(optimizer)] = all(finite)

    def step(self, optimizer: "Optimizer", *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients unless that is done, and step the optimizer if they are all finite."""
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        return optimizer.step(*args, **kwargs) if self._finite.get(id(optimizer), True) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End an iteration. The factor shrinks after an overflow, and grows after `growth_interval` steps with none."""
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not all(self._finite.values()):
            state["scale"], state["_growth_tracker"] = state["scale"] * state["backoff_factor"], 0
        elif state["_growth_tracker"] + 1 >= state["growth_interval"]:
            state["scale"], state["_growth_tracker"] = state["scale"] * state["growth_factor"], 0
        else:
            state["_growth_tracker"] += 1
        self._finite.clear()

    def state_dict(self) -> dict[str, float]:
        """The factor, its schedule and the count of steps towards its growth. Empty if it is disabled."""
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, float]) -> None:
        """Restore what `state_dict` gave, unless it is disabled."""
        if self._enabled:
            self._state = {name: state_dict[name] for name in self._state}


module_paths.also_as(__name__, "autocast_mode grad_scaler")
