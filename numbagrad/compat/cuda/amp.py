"""The older spelling of `amp`, for CUDA. With no GPU both classes are disabled."""

import functools
from typing import Any

from numbagrad.compat import amp, module_paths
from numbagrad.core import dtypes

custom_fwd, custom_bwd = (functools.partial(wrap, device_type="cuda") for wrap in (amp.custom_fwd, amp.custom_bwd))


class autocast(amp.autocast):  # noqa: N801
    def __init__(self, enabled: bool = True, dtype: dtypes.dtype | None = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


module_paths.also_as(__name__, "autocast_mode grad_scaler")
