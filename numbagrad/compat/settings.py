"""Global switches. Most are only remembered, since results are always deterministic and in full precision."""

from typing import Any

from numbagrad.runtime.jit import builtins

_settings: dict[str, Any] = {"deterministic": False, "precision": "highest", "interop_threads": 1}


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Remember the request. Results are deterministic either way."""
    _settings.update(deterministic=bool(mode), warn_only=warn_only)


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return bool(_settings.get("warn_only"))


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given, or False."""
    return bool(_settings["deterministic"])


def set_float32_matmul_precision(precision: str) -> None:
    """Remember the request. Products are in full precision either way."""
    _settings["precision"] = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given, or "highest"."""
    return str(_settings["precision"])


def set_num_interop_threads(count: int) -> None:
    """Remember the request. Only `set_num_threads` changes how many threads run."""
    _settings["interop_threads"] = count


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given, or 1."""
    return int(_settings["interop_threads"])


def set_flush_denormal(mode: bool) -> bool:
    """Have this thread's arithmetic, and the ops that it calls, treat subnormal numbers as zero. Returns True."""
    builtins.builtin("denormals.flush", builtins.METH_O)(bool(mode))
    return True
