"""From expressions to vector code: the loop generator, and the vectors that hand-written kernels use."""

__effects__ = "observed"  # this code has no effects for `compile` to observe
