"""Transforms from unconstrained numbers onto a constraint's set."""

from collections.abc import Callable
from typing import Any

from numbagrad.distributions import constraints, transforms
from numbagrad.distributions.transforms import AffineTransform, ComposeTransform, ExpTransform, Transform


class ConstraintRegistry:
    """Called with a constraint, it gives a transform from unconstrained numbers onto that set.

    The two instances differ on the simplex: `biject_to` gives a bijection, which has a Jacobian, and `transform_to` the
    cheaper softmax. Only `transform_to` covers `lower_cholesky` and the definite matrices.

    >>> from numbagrad.distributions import biject_to, constraints
    >>> biject_to(constraints.interval(2.0, 4.0))(numbagrad.zeros(1))
    tensor([3.])
    """

    def __init__(self) -> None:
        self._factories: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: constraints.Constraint | type, factory: Any = None) -> Any:
        """Give a class of constraints a function that makes its transform. Also works as a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        self._factories[constraint if isinstance(constraint, type) else type(constraint)] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._factories:
            raise NotImplementedError(f"no transform onto {type(constraint).__name__} is registered")
        return self._factories[type(constraint)](constraint)


def _above(c: constraints.Range) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(c.lower_bound, 1)])


def _between(c: constraints.Range) -> Transform:
    width = c.upper_bound - c.lower_bound
    return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(c.lower_bound, width)])


def _registry(onto_simplex: type[Transform]) -> ConstraintRegistry:
    registry = ConstraintRegistry()
    factories: dict[Any, Callable[[Any], Transform]] = {
        constraints.real: lambda _: transforms.identity_transform,
        constraints.independent: lambda c: transforms.IndependentTransform(
            registry(c.base_constraint), c.reinterpreted_batch_ndims
        ),
        constraints.greater_than: _above,
        constraints.greater_than_eq: _above,
        constraints.less_than: lambda c: ComposeTransform([ExpTransform(), AffineTransform(c.upper_bound, -1)]),
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        constraints.simplex: lambda _: onto_simplex(),
        constraints.corr_cholesky: lambda _: transforms.CorrCholeskyTransform(),
        constraints.cat: lambda c: transforms.CatTransform(list(map(registry, c.cseq)), c.dim, c.lengths),
        constraints.stack: lambda c: transforms.StackTransform(list(map(registry, c.cseq)), c.dim),
    }
    for constraint, factory in factories.items():
        registry.register(constraint, factory)
    return registry


biject_to, transform_to = _registry(transforms.StickBreakingTransform), _registry(transforms.SoftmaxTransform)
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
for _definite in (constraints.positive_definite, constraints.positive_semidefinite):
    transform_to.register(_definite, lambda _: transforms.PositiveDefiniteTransform())
