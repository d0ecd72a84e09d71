"""The chi-squared distribution."""

from numbagrad.core.tensor import Tensor
from numbagrad.distributions.gamma import Gamma


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals, which is `Gamma(df / 2, 1 / 2)`. `df` need not be whole."""

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration
