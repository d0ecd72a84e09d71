"""The kernels. They know pointers and extents, and nothing of tensors.

`expr`, `calculus`, `vmath`, `loops` and `tiling` describe and plan work, and import no Numba. The other modules are
Numba code, imported only when one of their kernels has to be compiled.
"""

__effects__ = "observed"  # they have none
