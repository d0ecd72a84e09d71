"""The checked mode of users' primitives. It lives here because `gradcheck` turns it on."""

import contextlib
import contextvars
from collections.abc import Iterator

_checking = contextvars.ContextVar("checking", default=False)
is_checked = _checking.get


@contextlib.contextmanager
def checked() -> Iterator[None]:
    """Inside this block, an index out of bounds in a `primitive` raises IndexError."""
    token = _checking.set(True)
    try:
        yield
    finally:
        _checking.reset(token)
