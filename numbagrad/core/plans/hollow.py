"""A plan for the meta device: the planner's checks, results and derivative, with no steps and no memory."""

from typing import TypeVar

from numbagrad.core.layout import MetaLayout, on_cpu, on_meta
from numbagrad.core.plans.plan import Operand, Plan, Runnable
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import no_data

T = TypeVar("T", bound=Operand)


def is_meta(operand: Operand) -> bool:
    return type(operand) is Ref and type(operand.layout) is MetaLayout


def for_planner(operand: Operand) -> Operand:
    return operand._replace(layout=on_cpu(operand.layout)) if isinstance(operand, Ref) else operand


def _moved(ref: T) -> T:
    return ref._replace(layout=on_meta(ref.layout)) if isinstance(ref, Ref) else ref


def hollowed(plan: Plan, given: list[Operand]) -> Runnable:
    """Take over a plan that is finished but not lowered. `given` are the operands as they really are."""
    if 0 in plan.written and plan.results[0].slot == 0 and not is_meta(given[0]) and any(map(is_meta, given)):
        raise no_data()
    plan.written = {slot for slot in plan.written if is_meta(given[slot])}
    plan.operands, plan.buffers = list(map(_moved, plan.operands)), list(map(on_meta, plan.buffers))
    plan.results, plan.saved = tuple(map(_moved, plan.results)), tuple(map(_moved, plan.saved))
    single, varying = plan._outline
    plan._outline = single, list(map(_moved, varying))
    runnable = plan.encode().runnable()
    runnable.kept += tuple(given)
    return runnable
