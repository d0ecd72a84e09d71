"""TorchScript's decorators, which hand back what they are given: the code runs as ordinary Python."""

from typing import Any, Final

from numbagrad.nn import Module as ScriptModule
from numbagrad.outside import Unsupported

__all__ = ["Final", "ScriptModule", "annotate", "export", "ignore", "is_scripting", "is_tracing", "script", "trace"]


def script(obj: Any, *args: Any, **kwargs: Any) -> Any:
    return obj


trace = export = unused = script_method = script_if_tracing = script


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


is_tracing = is_scripting


def __getattr__(name: str) -> Any:
    raise Unsupported(f"{__name__}.{name}", "saved TorchScript")
