"""The version of numbagrad, and that of the PyTorch whose API it has."""

import operator
import re
from collections.abc import Callable, Iterable


def _release(version: str | Iterable[int]) -> tuple[int, ...]:
    text = version if isinstance(version, str) else ".".join(map(str, version))
    return (*map(int, re.findall(r"\d+", text.partition("+")[0])), 0, 0, 0)[:3]


def _by_release(
    compare: Callable[[tuple[int, ...], tuple[int, ...]], bool],
) -> Callable[[str, str | Iterable[int]], bool]:
    return lambda self, other: compare(_release(self), _release(other))


class Version(str):
    """A string that is ordered by its numbers, against strings and tuples: "2.13" comes after "2.9"."""

    __lt__, __le__ = _by_release(operator.lt), _by_release(operator.le)
    __gt__, __ge__ = _by_release(operator.gt), _by_release(operator.ge)


TorchVersion = Version
__version__ = Version("0.1.0")
TORCH_VERSION = Version("2.13.0+numbagrad")
cuda = hip = xpu = None
debug = False
