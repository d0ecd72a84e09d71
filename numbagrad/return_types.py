"""The named tuples that ops with several results return, as in `x.max(1).indices`."""

import collections
from typing import Any


def _repr(self: Any) -> str:
    fields = ",\n".join(f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True))
    return f"torch.return_types.{type(self).__name__}(\n{fields})"


def named_result(name: str, fields: str = "values indices") -> Any:
    """A result type, published here so that it can be pickled. Like PyTorch's, it is made from one sequence."""
    members = {
        "__slots__": (),
        "__module__": __name__,
        "__new__": tuple.__new__,
        "__getnewargs__": lambda self: (tuple(self),),
        "__repr__": _repr,
    }
    globals()[name] = type(name, (collections.namedtuple(name, fields),), members)
    return globals()[name]
