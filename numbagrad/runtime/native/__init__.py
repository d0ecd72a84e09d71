"""The parts of the runtime that are themselves Numba code. Imported only to be compiled."""
