"""The handle that takes a registered hook away again."""

import itertools
import weakref
from collections import OrderedDict
from typing import Any, Self

Hooks = OrderedDict[int, Any]
_ids = itertools.count()


class RemovableHandle:
    """What registering a hook returns. As a context manager, it removes the hook when the block ends.

    `id` is the hook's key in `hooks_dict`, and in any dicts that hold its options.
    """

    def __init__(self, hooks_dict: Hooks, *, extra_dict: Hooks | list[Hooks] | None = None) -> None:
        extras = [] if extra_dict is None else extra_dict if isinstance(extra_dict, list) else [extra_dict]
        self._tables = [weakref.ref(table) for table in (hooks_dict, *extras)]
        self.id = next(_ids)
        while self.id in hooks_dict:  # hooks that were unpickled have another process's keys
            self.id = next(_ids)

    def remove(self) -> None:
        """Take the hook away. A second call does nothing."""
        for reference in self._tables:
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __getstate__(self) -> tuple[Hooks, int, tuple[Hooks, ...]]:
        """As PyTorch keeps it: the hooks, the id, and the dicts of options."""
        tables = [reference() for reference in self._tables]
        hooks, *options = [OrderedDict() if table is None else table for table in tables] or [OrderedDict()]
        return hooks, self.id, tuple(options)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if not isinstance(state[0], int):  # version 0.1 put the id first, and older PyTorch had no options
            state = state[1], [state[0], *(state[2] if len(state) > 2 else ())]
        self.id, self._tables = state[0], [weakref.ref(table) for table in state[1] if table is not None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def add_hook(hooks: Hooks, hook: object, prepend: bool = False, *options: Hooks) -> RemovableHandle:
    """Register a hook, and note it in each of the dicts of `options`."""
    handle = RemovableHandle(hooks, extra_dict=list(options))
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for table in options:
        table[handle.id] = True
    return handle
