"""Run a PyTorch program on numbagrad.

usage: python -m numbagrad script.py [arguments]
       python -m numbagrad -m module [arguments]
"""

import gc
import os
import runpy
import sys
import types

from numbagrad.compat import dropin


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    as_module = arguments[:1] == ["-m"]
    sys.argv = arguments[as_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__)
    if not as_module:
        if not os.path.exists(sys.argv[0]):
            sys.exit(f"numbagrad: can't open file '{sys.argv[0]}': no such file")
        # The script's folder stands where Python put the working directory.
        sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(sys.argv[0]))]
    dropin.install()
    gc.freeze()  # the library's own objects live for ever, so collections need not walk them
    # A spawned worker names the program's classes so. `multiprocessing` has taken this runner for the program.
    sys.modules["__mp_main__"] = alias = types.ModuleType("__mp_main__")
    vars(alias)["__getattr__"] = lambda name: getattr(sys.modules["__main__"], name)
    if as_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
