"""The named tuples that ops with several results return, as in `x.max(1).indices`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from numbagrad.core.tensor import Tensor

Fields = TypeVar("Fields", bound=tuple["Tensor", ...])


class ValuesAndIndices(NamedTuple):
    """The elements that an op has chosen, and their positions."""

    values: "Tensor"
    indices: "Tensor"


class Bounds(NamedTuple):
    """What `aminmax` returns."""

    min: "Tensor"
    max: "Tensor"


class Histogram(NamedTuple):
    """What `histogram` returns."""

    hist: "Tensor"
    bin_edges: "Tensor"


class SignAndLog(NamedTuple):
    """What `slogdet` returns."""

    sign: "Tensor"
    logabsdet: "Tensor"


class FactorAndInfo(NamedTuple):
    """What `linalg.cholesky_ex` returns."""

    L: "Tensor"
    info: "Tensor"


class TriangularSolution(NamedTuple):
    """What `triangular_solve` returns."""

    solution: "Tensor"
    cloned_coefficient: "Tensor"


class LeastSquares(NamedTuple):
    """What `linalg.lstsq` returns."""

    solution: "Tensor"
    residuals: "Tensor"
    rank: "Tensor"
    singular_values: "Tensor"


class QR(NamedTuple):
    """What `qr` returns."""

    Q: "Tensor"
    R: "Tensor"


class Eigenpairs(NamedTuple):
    """What `linalg.eigh` returns."""

    eigenvalues: "Tensor"
    eigenvectors: "Tensor"


class SVD(NamedTuple):
    """What `linalg.svd` returns."""

    U: "Tensor"
    S: "Tensor"
    Vh: "Tensor"


class LegacySVD(NamedTuple):
    """What `svd` returns."""

    U: "Tensor"
    S: "Tensor"
    V: "Tensor"


class InverseAndInfo(NamedTuple):
    """What `linalg.inv_ex` returns."""

    inverse: "Tensor"
    info: "Tensor"


class ResultAndInfo(NamedTuple):
    """What `linalg.solve_ex` returns."""

    result: "Tensor"
    info: "Tensor"


class PackedLU(NamedTuple):
    """What `linalg.lu_factor` returns."""

    LU: "Tensor"
    pivots: "Tensor"


class PackedLUAndInfo(NamedTuple):
    """What `linalg.lu_factor_ex` returns."""

    LU: "Tensor"
    pivots: "Tensor"
    info: "Tensor"


class PLU(NamedTuple):
    """What `linalg.lu` returns."""

    P: "Tensor"
    L: "Tensor"
    U: "Tensor"


class Reflectors(NamedTuple):
    """What `geqrf` returns."""

    a: "Tensor"
    tau: "Tensor"


class MantissaAndExponent(NamedTuple):
    """What `frexp` returns."""

    mantissa: "Tensor"
    exponent: "Tensor"


def _repr(self: NamedTuple) -> str:
    fields = ",\n".join(f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True))
    return f"torch.return_types.{type(self).__name__}(\n{fields})"


def named_result(name: str, fields: type[Fields]) -> Callable[[Iterable["Tensor"]], Fields]:
    """A result type, published here so that it can be pickled. Like PyTorch's, it is made from one sequence."""
    members = {
        "__slots__": (),
        "__module__": __name__,
        "__new__": tuple.__new__,
        "__getnewargs__": lambda self: (tuple(self),),
        "__repr__": _repr,
    }
    globals()[name] = type(name, (fields,), members)
    return globals()[name]
