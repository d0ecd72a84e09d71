"""Type promotion: asking about it, and the elementwise ops that depart from the usual rule."""

from collections.abc import Callable
from typing import Unpack

from numbagrad.core import dtypes
from numbagrad.core.plans.plan import Operand
from numbagrad.core.plans.primitive import number_type
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr
from numbagrad.ops.elementwise.pointwise import Options, Pointwise, TensorLike, result_dtype
from numbagrad.ops.registry import op


@op(method=False)
def result_type(tensor: TensorLike, other: TensorLike) -> dtypes.dtype:
    """The dtype of `tensor + other`.

    A 0-d tensor or a number affects it only by being of a higher kind (bool, then integer, then float) than a tensor
    with dimensions.

    >>> small = numbagrad.tensor([1], dtype=numbagrad.int8)
    >>> numbagrad.result_type(small, 1000), numbagrad.result_type(small, 0.5)
    (torch.int8, torch.float32)
    """
    return dtypes.promote([_ranked(tensor), _ranked(other)])


def _ranked(value: TensorLike) -> tuple[int, dtypes.dtype]:
    """A value's say in promotion, and its dtype: 0 for a tensor with dimensions, 1 for a 0-d one, 2 for a number."""
    if isinstance(value, Tensor):
        return not value.ndim, value.dtype
    if kind := complex if isinstance(value, complex) else number_type(value):
        return 2, dtypes.of_number(kind)
    raise TypeError(f"result_type(): expected a Tensor or a number, but got {type(value).__name__}")


class Parametric(Pointwise):
    """A Pointwise whose first `promoted` operands decide the dtype. The rest, such as a slope, are converted to it.

    `check(dtype, *operands)` may refuse the operands when a plan is made.
    """

    def __init__(
        self,
        formula: Callable[..., Expr],
        promoted: int,
        check: Callable[..., None] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(formula, **options)
        self.promoted, self.check = promoted, check

    def dtype_for(self, operands: tuple[Operand, ...]) -> dtypes.dtype:
        dtype = result_dtype(operands[: self.promoted])
        if self.check:
            self.check(dtype, *operands)
        return dtype


def parametric(
    promoted: int, check: Callable[..., None] | None = None, **options: Unpack[Options]
) -> Callable[[Callable[..., Expr]], Pointwise]:
    """`Parametric` as a decorator."""
    return lambda formula: Parametric(formula, promoted, check, **options)
