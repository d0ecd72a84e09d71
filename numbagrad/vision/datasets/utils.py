"""Checksummed downloads."""

import hashlib
import http.client
import os
import sys
import urllib.request
from pathlib import Path

from numbagrad.serialization.atomic import replacing

TIMEOUT = 60  # seconds without data


def _md5() -> "hashlib._Hash":
    return hashlib.md5(usedforsecurity=False)


def check_integrity(fpath: str | os.PathLike[str], md5: str | None = None) -> bool:
    """Whether a file exists, and has the checksum if one is given."""
    if md5 is None or not os.path.isfile(fpath):
        return os.path.isfile(fpath)
    with open(fpath, "rb") as file:
        return hashlib.file_digest(file, _md5).hexdigest() == md5


def download_url(url: str, root: str | os.PathLike[str], filename: str | None = None, md5: str | None = None) -> None:
    """Fetch a file into a folder, unless it is there. It gets its name only once it is whole and its checksum right."""
    path = Path(root).expanduser() / (filename or url.rpartition("/")[2])
    if check_integrity(path, md5):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {url} to {path}", file=sys.stderr)
    digest = _md5()
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT) as response, replacing(path) as file:
            while block := response.read(1 << 20):
                digest.update(block)
                file.write(block)
            if getattr(response, "length", None):
                raise RuntimeError(f"the download of {url} ended {response.length} bytes early")
            if md5 not in (None, digest.hexdigest()):
                raise RuntimeError(f"{url} is corrupted: its MD5 checksum is {digest.hexdigest()}, and should be {md5}")
    except (OSError, http.client.HTTPException) as error:
        raise RuntimeError(f"could not download {url} to {path}: {error}") from error
