"""The states of Numba's random generators, of which each thread has one for NumPy's functions and one for Python's."""

import ctypes
import importlib

import numpy as np
from numpy.typing import NDArray

GETTERS = "numba_get_np_random_state", "numba_get_py_random_state"
WORDS = 316  # an index, the twister's 624 half words, a spare normal draw and two flags


def _states() -> list[NDArray[np.int64]]:
    helpers = importlib.import_module("numba._helperlib")
    addresses = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
    return [np.ctypeslib.as_array((ctypes.c_int64 * WORDS).from_address(address)) for address in addresses]


def state() -> NDArray[np.int64]:
    return np.concatenate(_states())


def restore(saved: NDArray[np.int64]) -> None:
    for target, source in zip(_states(), saved.reshape(2, WORDS), strict=True):
        target[:] = source
