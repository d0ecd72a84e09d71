"""The handle that takes a registered hook away again."""

import itertools
import weakref
from collections import OrderedDict
from typing import Any, Self

Hooks = OrderedDict[int, Any]
_ids = itertools.count()


class RemovableHandle:
    """`id` is the hook's key in `hooks_dict`, and in any dicts that hold its options."""

    def __init__(self, hooks_dict: Hooks, *, extra_dict: Any = None) -> None:
        extras = [] if extra_dict is None else extra_dict if isinstance(extra_dict, list) else [extra_dict]
        self._tables = [weakref.ref(table) for table in (hooks_dict, *extras)]
        self.id = next(_ids)
        while self.id in hooks_dict:  # hooks that were unpickled have another process's keys
            self.id = next(_ids)

    def remove(self) -> None:
        for table in self.__getstate__()[1]:
            table.pop(self.id, None)

    def __getstate__(self) -> tuple[int, list[Hooks]]:
        return self.id, [table for reference in self._tables if (table := reference()) is not None]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if not isinstance(state[0], int):  # PyTorch's: the hooks, the id, and perhaps the dicts of options
            state = state[1], [state[0], *(state[2] if len(state) > 2 else ())]
        self.id, self._tables = state[0], [weakref.ref(table) for table in state[1] if table is not None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def add_hook(hooks: Hooks, hook: Any, prepend: bool = False, *options: Hooks) -> RemovableHandle:
    """Register a hook, and note it in each of the dicts of `options`."""
    handle = RemovableHandle(hooks, extra_dict=list(options))
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for table in options:
        table[handle.id] = True
    return handle
