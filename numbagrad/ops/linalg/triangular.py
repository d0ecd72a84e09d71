"""Triangular systems, which the other solvers and their derivatives rest on."""

from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import holomorphic, primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.linalg.cholesky_lu import substitute


@primitive(settings=2)
def solved_triangular(plan: Plan, a: Ref, b: Ref, upper: bool, unit: bool) -> Ref:
    plan.name = "solve_triangular"
    out = substitute(plan, a, b, upper, unit)
    plan.save(a, out if plan.needs[0] else None, upper=upper, unit=unit)
    return out


@reverse_of(solved_triangular)
@holomorphic
def _solve_triangular_reverse(
    needs: Needs, grad: Tensor, a: Tensor, x: Tensor, *, upper: bool, unit: bool
) -> Gradients:
    b_grad = solved_triangular(a.mT, grad, not upper, unit)
    if not needs[0]:
        return None, b_grad
    full = -b_grad @ x.mT
    return full.triu(int(unit)) if upper else full.tril(-int(unit)), b_grad
