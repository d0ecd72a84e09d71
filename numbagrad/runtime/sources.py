"""Fingerprints of source code, for cache keys. They are read from disk, so nothing has to be imported."""

import functools
import hashlib
import re
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^ *from (numbagrad[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


@functools.cache
def _scan(module: str) -> tuple[str, tuple[str, ...]]:
    """A module's digest and the modules that it may import. A name that is not a module has neither."""
    path = _ROOT / (module.replace(".", "/") + ".py")
    if not path.is_file():
        return "", ()
    source = path.read_bytes()
    imported: list[str] = []
    for parent, names in _IMPORT.findall(source):
        imported.append(parent.decode())
        if (_ROOT / parent.decode().replace(".", "/")).is_dir():
            imported += [f"{parent.decode()}.{name.decode()}" for name in re.findall(rb"\w+", names)]
    return digest(source), tuple(imported)


@functools.cache
def fingerprint(*modules: str) -> str:
    """A digest of these modules and of everything in the package that they import, at any depth."""
    digests: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in digests:
            digests[module], imported = _scan(module)
            waiting += imported
    return digest(repr(sorted(digests.items())).encode())
