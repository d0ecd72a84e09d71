"""Descriptions of the build, which libraries search for the names of BLAS and threading libraries."""

from numbagrad.runtime import threads
from numbagrad.version import __version__


def show() -> str:
    return f"numbagrad {__version__}, compiled with Numba. It uses no BLAS and no OpenMP\n"


def parallel_info() -> str:
    return f"numbagrad's own pool, with {threads.get_num_threads()} threads\n"
