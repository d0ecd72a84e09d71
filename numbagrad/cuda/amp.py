"""The older spelling of `amp`, for CUDA. With no GPU both classes are disabled."""

from typing import Any

from numbagrad import amp


class autocast(amp.autocast):  # noqa: N801
    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)
