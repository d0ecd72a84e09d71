"""Fingerprints of source code, for cache keys. They are read from disk, so nothing has to be imported."""

import functools
import hashlib
import re
import sys
import time
from pathlib import Path

_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^ *from (numbagrad[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_STARTED = time.time()
_scanned: list[Path] = []


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


@functools.cache
def _scan(module: str) -> tuple[str, tuple[str, ...]]:
    """A module's digest and the modules that it may import. A name that is not a module has neither."""
    path = _ROOT / (module.replace(".", "/") + ".py")
    if not path.is_file():
        return "", ()
    _scanned.append(path)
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
    python = sys.version_info[:2] if "numbagrad.runtime.abi" in digests else ()  # which lays out the objects
    return digest(repr((sorted(digests.items()), python)).encode())


def unchanged() -> bool:
    """Whether the fingerprints describe the imported code. After an edit or an upgrade, they may not."""
    try:
        return bool(_scanned) and not any(_STARTED <= path.stat().st_mtime <= time.time() for path in _scanned)
    except OSError:
        return False
