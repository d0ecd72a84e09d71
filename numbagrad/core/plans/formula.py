"""Differentiable loops. A formula's derivative is another formula, fused with the upstream gradient and with the
sum over broadcast axes, and run by this same code: so every order is there, and each is one pass over memory.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.forms import Form, Sizeless, packed
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, broadcast_strides, layout_following, padded
from numbagrad.core.plans.loop import Immediate, Index, Input, Store, dtype_name, loop_of, renumbered
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir import calculus
from numbagrad.ir.expr import Expr, cast, constant, substitute, variable, variables
from numbagrad.symbols import lesser

Outline: TypeAlias = tuple[tuple[Expr, str | None, str], ...]  # each store's value, reduction and dtype in memory
_Groups: TypeAlias = list[tuple[Shape, Shape, list[Store]]]  # by a loop's shape, and that of its targets
Pick: TypeAlias = Callable[[Any], Any]  # the operands' gradients, from (None, grad, *what `_backward` returned)


class Formula(NamedTuple):
    """What `compute` was given. Each transform's rule is generated from it."""

    shape: Shape
    inputs: Sequence[Input | None]
    store: Store

    @staticmethod
    def forward(
        plan: Plan, operands: Sequence[object], tangents: Sequence[Tensor | None], results: Sequence[Tensor]
    ) -> list[Tensor]:
        """The forward rule of every plan that is a formula."""
        return [_tangent(*operands, *tangents, plan)]


class Spared(NamedTuple):
    """The operands that may be overwritten before backward, because PyTorch's unfused ops do not keep them."""

    copied: tuple[int, ...] = ()
    difference: bool = False  # the first two as well, of which the formula reads only the difference


_NONE_SPARED = Spared()


def compute(
    plan: Plan, shape: Shape, inputs: Sequence[Input | None], store: Store, spared: Spared = _NONE_SPARED
) -> None:
    """Add one loop to a plan, with its derivative. A reduction must be a sum or a mean.

    The inputs are the operands, in order, each in a shape that broadcasts to `shape`; then any Index or Immediate.
    """
    stores = [store]
    if any(plan.needs) and store.target.dtype.is_inexact:
        stores += _derive(plan, shape, list(inputs), [store], [store.target], spared)
    plan.steps.append(loop_of(plan.name, shape, inputs, stores))
    plan.formula = Formula(shape, inputs, store)


@primitive(settings=1)
def _tangent(plan: Plan, *args: Any) -> Ref:
    """A formula's tangent, in one loop. It takes the operands, a tangent or None for each, and their plan."""
    original, count = args[-1], len(args) // 2
    shape, sources, (target, value, reduction) = original.formula
    fixed = enumerate(sources[count:], count)
    (value,) = substitute([value], {variable(i, dtype_name(x)): variable(count + i, dtype_name(x)) for i, x in fixed})
    moving, terms = [], []
    for i, (source, tangent) in enumerate(zip(sources[:count], args[count:-1], strict=True)):
        moving.append(source and tangent and source._replace(slot=count + i))
        if moving[-1]:
            seed = cast(variable(count + i, source.dtype.name), value.dtype)
            (term,) = calculus.gradients([(value, seed)], [variable(i, source.dtype.name)])
            terms.append(cast(term, target.dtype.arithmetic.name))
    total = cast(sum(terms[1:], terms[0]) if terms else constant(0, value.dtype), value.dtype)
    slot, plan.name = plan.allocate(original.buffers[target.slot - count]).slot, original.name + "_tangent"
    inputs = [*sources[:count], *moving, *sources[count:]]
    compute(plan, shape, inputs, Store(target._replace(slot=slot), total, reduction))
    return original.results[0]._replace(slot=slot)


class _Gradients(NamedTuple):
    """The gradient of each operand that needs one. Variables number the inputs, then for each store its result,
    its upstream gradient and the count that a mean divides by. `used` lists the inputs and results that are read.
    """

    values: dict[int, Expr]
    used: list[int]


@functools.lru_cache(maxsize=4096)
def _gradients(stores: Outline, kinds: tuple[str, ...], needs: Needs, seeded: tuple[bool, ...]) -> _Gradients:
    first, count = len(kinds), len(stores)
    seeds, results = [], {}
    for i, (value, reduction, dtype) in enumerate(stores):
        seed = cast(variable(first + count + i, dtype), value.dtype)
        if reduction == "mean":
            seed = seed / cast(variable(first + 2 * count + i, "int64"), value.dtype)
        if seeded[i]:
            seeds.append((value, seed))
        if not reduction and value.op in ("define", "sqrt"):
            results[value] = variable(first + i, dtype)
    wanted = [i for i, need in enumerate(needs) if need]
    values = substitute(calculus.gradients(seeds, [variable(i, kinds[i]) for i in wanted]), results)
    used = sorted(x.value for x in variables(values) if x.value < first + count)
    return _Gradients(dict(zip(wanted, values, strict=True)), used)


def _derive(
    plan: Plan,
    shape: Shape,
    inputs: Sequence[Input | None],
    stores: Sequence[Store],
    results: Sequence[Ref],
    spared: Spared = _NONE_SPARED,
) -> list[Store]:
    """Give the plan its rule. Returns what else the loop must store for it."""
    kinds = tuple([dtype_name(source) if source else "" for source in inputs])
    outline = tuple([(store.value, store.reduction, store.target.dtype.name) for store in stores])
    varying = (True,) * len(stores)
    sources = [*inputs, *[store.target for store in stores]]
    kept = [i for i in _gradients(outline, kinds, plan.needs, varying).used if isinstance(sources[i], Ref | Scalar)]
    saved = [plan.operands[i] if i < len(inputs) else results[i - len(inputs)] for i in kept]
    stand_ins, extra = _stand_ins(plan, shape, [i for i in kept if i < len(plan.operands)], spared)
    saved = [stand_ins.get(i, operand) for i, operand in zip(kept, saved, strict=True)]
    if (
        0 in kept
        and 0 not in stand_ins
        and isinstance(inputs[0], Ref)
        and stores[0].target.slot == 0
        and plan.elementwise
    ):
        saved[0] = plan.copy(inputs[0])  # an in-place op is about to overwrite it
    layouts = [
        x.layout if need and isinstance(x, Ref) else None for x, need in zip(plan.operands, plan.needs, strict=True)
    ]
    passes = tuple([bool(x and x.shape == shape == results[0].shape) for x in layouts])
    fixed = tuple([source if isinstance(source, Index | Immediate) else None for source in inputs])
    shapes = tuple([source.shape if isinstance(source, Ref) else () for source in sources])
    form, sizes = packed((shape, shapes, fixed, tuple([x and (x.shape, x.dtype) for x in layouts])))
    plan.derive(
        types.MethodType(_reverse, (_rule(plan.name, outline, kinds, tuple(kept), passes, form), sizes)), *saved
    )
    return extra


def _stand_ins(plan: Plan, shape: Shape, kept: list[int], spared: Spared) -> tuple[dict[int, Ref], list[Store]]:
    """What is saved in place of the spared operands, and the stores that fill those of the loop's size."""
    wanted = (0, 1, *spared.copied) if spared.difference else spared.copied
    refs = {i: x for i in kept if i in wanted and isinstance(x := plan.operands[i], Ref)}
    values = {i: variable(i, x.dtype.name) for i, x in refs.items()}
    found, stores = {}, []
    if spared.difference and (pair := _subtractable(refs, shape)):
        # Moving both by the same amount changes nothing, so one becomes the difference and the other zero.
        whole, other = pair
        values[whole] -= values.pop(other)
        found[other] = plan.full((), 0, refs[other].dtype).expand(refs[other].shape)
    for i, value in values.items():
        x = refs[i]
        if x.shape == shape and (value.op != "input" or not x.layout.expanded):
            found[i] = plan.allocate(layout_following(shape, x.dtype, [x.layout]))
            stores.append(Store(found[i], value))
        else:
            found[i] = plan.snapshot(x)
    for i, stand_in in found.items():
        plan.stand_in(stand_in, refs[i])
    return found, stores


def _subtractable(refs: dict[int, Ref], shape: Shape) -> tuple[int, int] | None:
    """Operands 0 and 1, led by one whose shape and dtype can hold their difference."""
    if 0 not in refs or 1 not in refs or not refs[0].dtype is refs[1].dtype is refs[0].dtype.arithmetic:
        return None
    return next(((i, 1 - i) for i in (0, 1) if refs[i].shape == shape and refs[i].dtype.is_floating_point), None)


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class _Rule(Sizeless):
    """A formula's reverse rule for any sizes. Its sources are the loop's inputs and then its targets.

    The sizes are the loop's shape, the shape in which each source broadcasts, each input that is an Index or Immediate,
    and the shape and dtype of each operand that needs a gradient.
    """

    name: str
    outline: Outline
    kinds: tuple[str, ...]  # the inputs' dtypes
    kept: tuple[int, ...]  # which sources are saved
    passes: tuple[bool, ...]  # whether each operand has the shape of the loop and of its first result
    form: Form  # of the sizes
    # By the gradients that are needed, and those that are given.
    prepared: dict[object, tuple[_Backward | None, Pick]] = dataclasses.field(default_factory=dict)

    def prepare(self, key: object, needs: Needs, seeded: tuple[bool, ...]) -> tuple[_Backward | None, Pick]:
        """Differentiate for the operands in `needs`, given the gradients of the `seeded` results."""
        outputs: dict[int, Expr] = {}
        positions = [0] * (len(needs) + 1)  # one spare, so that `itemgetter` gives a tuple even for one operand
        is_plain = len(self.outline) == 1 and not self.outline[0][1]
        for i, value in _gradients(self.outline, self.kinds, needs, seeded).values.items():
            if is_plain and self.passes[i] and value.op == "input" and value.value > len(self.kinds):
                positions[i] = 1
            else:
                positions[i], outputs[i] = 2 + len(outputs), value
        self.prepared[key] = _Backward(self, seeded, outputs) if outputs else None, operator.itemgetter(*positions)
        return self.prepared[key]


_rule = functools.lru_cache(maxsize=4096)(_Rule)


def _reverse(bound: tuple[_Rule, bytes], needs: Needs, grad: Tensor | list[Tensor | None], *saved: object) -> Gradients:
    """Call `_backward` for just the gradients that are asked for and are not the upstream gradient itself."""
    rule, sizes = bound
    if type(grad) is list:
        key = (needs, tuple([part is not None for part in grad]))
        backward, pick = rule.prepared.get(key) or rule.prepare(key, *key)
        return pick((None, None, *_backward(*[part for part in grad if part is not None], *saved, backward, sizes)))
    backward, pick = rule.prepared.get(needs) or rule.prepare(needs, needs, (True,))
    return pick((None, grad) + _backward(grad, *saved, backward, sizes) if backward else (None, grad))


@dataclasses.dataclass(frozen=True, eq=False)
class _Backward(Sizeless):
    """One kind of backward pass through a formula, as a setting of `_backward`."""

    rule: _Rule
    seeded: tuple[bool, ...]
    outputs: dict[int, Expr]  # the gradients, by operand

    def sized(
        self, sizes: bytes
    ) -> tuple[Shape, list[tuple[int, Shape]], dict[int, Input], list[tuple[Expr, Shape, Shape, dtypes.dtype]]]:
        """The loop's shape, then three lists. Each operand's variable, and the shape in which it broadcasts.

        The other inputs, by variable. Each gradient, the shape in which it broadcasts, and its own shape and dtype.
        """
        (shape, shapes, given, wanted), rule = self.rule.form.filled(sizes), self.rule
        first, count, fixed = len(rule.kinds), len(rule.outline), {i: x for i, x in enumerate(given) if x}
        places = [(first + count + i, shapes[first + i]) for i in range(count) if self.seeded[i]]
        places += [(i, shapes[i]) for i in rule.kept]
        for i in range(count):
            fixed[first + 2 * count + i] = Immediate(math.prod(shape) // (math.prod(shapes[first + i]) or 1), int)
        outputs = [(x, padded(shapes[i], len(shape)), wanted[i][0], wanted[i][1]) for i, x in self.outputs.items()]
        return shape, places, fixed, outputs


@functools.lru_cache(maxsize=4096)
def _placed(values: tuple[Expr, ...], numbers: tuple[int, ...]) -> list[Expr]:
    """The values with variable `numbers[i]` renamed to i."""
    return substitute(values, {x: variable(numbers.index(x.value), x.dtype) for x in variables(values)})


@primitive(settings=2)
def _backward(plan: Plan, *args: Any) -> list[Ref]:
    *operands, backward, sizes = args
    shape, places, fixed, outputs = backward.sized(sizes)
    plan.name = backward.rule.name + "_backward"
    inputs = [_placed_operand(x, form) for x, (_, form) in zip(operands, places, strict=True)] + list(fixed.values())
    values = _placed(tuple([value for value, *_ in outputs]), (*[number for number, _ in places], *fixed))
    groups: _Groups = []
    stores, results = [], []
    for value, (_, form, wanted, dtype) in zip(values, outputs, strict=True):
        used = [inputs[i] for i in renumbered((value,))[0]]
        reduced = any(n == 1 and extent != 1 for n, extent in zip(form, shape, strict=True))
        own_shape = shape if reduced else _varying_shape(shape, used)
        if value.op == "input" and not reduced and value.dtype == dtype.name and len(outputs) == 1:
            target = used[0]
        else:
            refs = [source.layout for source in used if isinstance(source, Ref) and not reduced]
            target = plan.allocate(
                layout_following(form if reduced else own_shape, dtype, refs if own_shape == shape else [])
            )
            value = cast(value, dtype.arithmetic.name) if reduced else value
            _group(groups, own_shape, form).append(Store(target, value, "sum" if reduced else None))
        stores.append(Store(target.expand(form), value, "sum" if reduced else None))
        results.append(target.expand(form).with_ones(wanted))
    # A gradient that reads no operand which needs one is a constant, even beside others that are not.
    needed = {i for i, need in enumerate(plan.needs) if need}
    varying = [i for i, value in enumerate(values) if needed.intersection(renumbered((value,))[0])]
    plan.constant(*[result for i, result in enumerate(results) if i not in varying])
    if varying:
        _derive(plan, shape, inputs, [stores[i] for i in varying], [results[i] for i in varying])
    for own_shape, _, group in _merged(groups, shape):
        plan.steps.append(loop_of(plan.name, own_shape, [_within(source, own_shape) for source in inputs], group))
    return results


def _placed_operand(operand: Ref | Scalar, form: Shape) -> Ref | Scalar:
    if isinstance(operand, Ref) and [n for n in operand.shape if n != 1] != [n for n in form if n != 1]:
        raise RuntimeError(f"a tensor saved for backward had shape {list(form)}, and now has {list(operand.shape)}")
    return operand.with_ones(form) if isinstance(operand, Ref) else operand


def _varying_shape(shape: Shape, inputs: list[Input]) -> Shape:
    """The shape with 1 along the axes where no input changes. A gradient is computed once there, and expanded."""
    if any(
        isinstance(source, Index) or (isinstance(source, Ref) and source.shape == shape and source.layout.contiguous)
        for source in inputs
    ):
        return shape
    strides = [broadcast_strides(source.layout, shape) for source in inputs if isinstance(source, Ref)]
    return tuple([n if not n or any(steps[axis] for steps in strides) else 1 for axis, n in enumerate(shape)])


def _within(source: Input, shape: Shape) -> Input:
    """An input cut down to a shape from `_varying_shape`."""
    if not isinstance(source, Ref) or source.shape == shape:
        return source
    return source.view(tuple(map(lesser, source.shape, shape[len(shape) - source.ndim :])), source.strides)


def _group(groups: _Groups, shape: Shape, form: Shape) -> list[Store]:
    """The stores for these shapes, which start empty. A dict would pin their symbols."""
    for group in groups:
        if group[:2] == (shape, form):
            return group[2]
    groups.append((shape, form, []))
    return groups[-1][2]


def _merged(groups: _Groups, shape: Shape) -> _Groups:
    """Store the full-sized gradients in the loop of one of the reductions, which reads the same inputs."""
    if reduction := next((stores for _, form, stores in groups if form != shape), None):
        reduction += (whole := _group(groups, shape, shape))
        whole.clear()
    return [group for group in groups if group[2]]
