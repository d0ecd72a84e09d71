"""The command line of a generator whose output is committed."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def write_or_check(files, existing=()):
    """Write each path's text, and delete the `existing` files that have none. With --check, fail if that is needed."""
    changed = [path for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text]
    left_over = [path for path in existing if path not in files]
    if "--check" in sys.argv:
        if stale := [str(path.relative_to(ROOT)) for path in changed + left_over]:
            sys.exit(f"Out of date: {', '.join(stale)}. Run `make stubs`.")
        return
    for path in changed:
        path.parent.mkdir(exist_ok=True)
        path.write_text(files[path], "utf-8")
    for path in left_over:
        path.unlink()
