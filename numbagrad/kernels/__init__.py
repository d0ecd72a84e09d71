"""The hand-written kernels. They know pointers and extents, and nothing of tensors.

They are Numba code, imported only when one of them has to be compiled. The exception is `gemm.blocking`, whose sizes
planners need too. A package here re-exports nothing, since the cache's keys follow imports only to modules.
"""

__effects__ = "observed"  # this code has no effects for `compile` to observe
