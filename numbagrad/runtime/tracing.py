"""Suspending Python's trace function, whether it is `compile`'s, a debugger's or a coverage tool's."""

import contextlib
import sys
from collections.abc import Iterator

__effects__ = "observed"  # this code has no effects for `compile` to observe


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Run a block at full speed, unseen by this thread's trace function."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
