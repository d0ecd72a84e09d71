"""The language of formulas: typed scalar expressions, their derivatives, and functions written in them."""

__effects__ = "observed"  # this code has no effects for `compile` to observe
