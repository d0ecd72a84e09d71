"""From Numba code to machine code in this process: compiling, the disk cache and loading."""
