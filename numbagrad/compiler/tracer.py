"""Watching which lines of the user's code run during a recording."""

import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Self

from numbagrad.compiler import bytecode, purity
from numbagrad.compiler.reach import Reach
from numbagrad.core.primitive import Primitive
from numbagrad.core.tensor import wrap

# Code that runs at no fixed time, and changes nothing that a program can see.
_HOUSEKEEPING = ("weakref", "_weakrefset", "abc", "typing", "importlib", "_frozen_importlib")
_CACHING = functools.cached_property.__get__.__code__  # which only calls a method, and sets an attribute
_PLANNING = Primitive.make_plan.__code__


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _is_plain_step(frame: FrameType) -> bool:
    """Whether a scheduler's frame is that of `scheduler.step()`, with no arguments."""
    scheduler, *others = frame.f_locals.values() or [None]
    step = getattr(type(scheduler), "step", None)
    return getattr(step, "__code__", None) is frame.f_code and all(value is None for value in others)


class Tracer:
    """Tells a `Reach` of each line before it first runs. Any debugger or coverage tool is put back afterwards."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.frames: list[FrameType] = []  # the user's, outermost first
        self._done: set[tuple[CodeType, int | None]] = set()
        self._library: dict[int, CodeType] = {}  # by id, since a code's hash is slow: what has nothing more to tell
        self.stepping = False  # whether a scheduler's step is running, which a replay will call in its turn
        self._muted = False

    def __enter__(self) -> Self:
        self._earlier = sys.gettrace()
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._earlier)

    def line(self) -> str | None:
        """Where the user's code is, leaving out any of Python's own that it has called."""
        own = (
            frame for frame in reversed(self.frames) if not purity.is_infrastructure(frame.f_globals.get("__name__"))
        )
        return next(map(line_of, own), None)

    def _on_call(self, frame: FrameType, *_: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if self._muted or id(code) in self._library:
            return None
        module = frame.f_globals.get("__name__") or ""
        package = purity.package_of(module)
        self.stepping = module.startswith(purity.SCHEDULERS) and _is_plain_step(frame)
        if self.stepping:
            self.reach.stepped.append(frame.f_locals["self"])
        if code is _PLANNING or package in _HOUSEKEEPING or self.stepping:
            self._muted, frame.f_trace_lines = True, False
            return self._unmute
        if "grad" in code.co_names or "_grad" in code.co_names:
            self.reach.minds_grads |= code is not wrap.__code__ and not module.startswith("numbagrad.compiler")
        copies = code.co_name in ("state_dict", "__repr__") and module.startswith("numbagrad.optim")
        self.reach.reads_groups |= copies or module.startswith(purity.SCHEDULERS)
        if package in ("numbagrad", "numpy") or code is _CACHING:
            self._library[id(code)] = code
            return None
        called_by_user = bool(self.frames) and frame.f_back is self.frames[-1]
        if not called_by_user and not self.reach.knows(code) and purity.is_infrastructure(module):
            return None
        if (code, None) not in self._done:
            self._done.add((code, None))
            if not self.reach.knows(code):
                self.reach.refuse(
                    f"calls {code.co_qualname}, which no guard can keep watch on", self.line() or line_of(frame)
                )
            self.reach.enter(code)
        self.frames.append(frame)
        return self._on_event

    def _unmute(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
        if event == "return":
            self._muted = self.stepping = False
        return self._unmute

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
        if event == "return":
            self.frames.pop()
        elif (frame.f_code, frame.f_lineno) not in self._done:
            self._done.add((frame.f_code, frame.f_lineno))
            line = self.line() or line_of(frame)
            for use in bytecode.uses_by_line(frame.f_code).get(frame.f_lineno, ()):
                self.reach.use(frame, use, line)
        return self._on_event
