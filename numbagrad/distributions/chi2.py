"""The chi-squared distribution."""

from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.distributions.gamma import Gamma


class Chi2(Gamma):
    """With `df` degrees of freedom."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration
