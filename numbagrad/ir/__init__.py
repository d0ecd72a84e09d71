"""The language of formulas: typed scalar expressions, their derivatives, and functions written in them."""

__effects__ = "observed"  # it has none
