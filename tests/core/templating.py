"""Holding each plan that a template makes to the one that the planner makes."""

import collections
import contextlib
import functools
from array import array

import pytest

from numbagrad.core import forms
from numbagrad.core.layout import Layout
from numbagrad.core.plans import primitive, templates
from numbagrad.core.plans.keys import signature_of
from numbagrad.core.plans.primitive import Primitive, forget_plans
from numbagrad.core.plans.steps import Ref
from numbagrad.runtime import abi


def contents(value):
    """Equal for values that are alike. Layouts must be the same objects, and functions have the same code."""
    if found := forms.opened(value):
        return found[0], *map(contents, found[1])
    return getattr(value, "__code__", value), type(value)


def words_of(plan):
    """With 0 for the objects that each plan has of its own."""
    own = {id(plan.derivative), *[id(x) for x in plan.kept if not isinstance(x, Layout)]}
    return [0 if word in own else word for word in array("q", plan.table)]


def assert_alike(made, planned):
    assert words_of(made) == words_of(planned)
    for name in ("name", "derivative", "elementwise", "primitive", "settings"):
        assert contents(getattr(made, name)) == contents(getattr(planned, name)), name
    for layout in filter(lambda x: isinstance(x, Layout), made.kept):
        fresh = Layout(layout.shape, layout.strides, layout.dtype)
        for name in ("size", "ndim", "numel", "span", "contiguous"):
            assert repr(getattr(layout, name)) == repr(getattr(fresh, name))
    assert bool(made.errors) == bool(planned.errors)
    for step, error in enumerate(planned.errors):
        assert repr(error and error(1)) == repr(error and made.errors[step](1))


@contextlib.contextmanager
def compared():
    """Every call is planned afresh, and compared with its template's plan or else traced. Gives the counts of each."""
    counts, found, plan_anew = collections.defaultdict(collections.Counter), [None], Primitive._new_plan

    def find(self, key, *operands):
        found[0] = self.templates.finder(lambda _: None)(key, *operands)

    def new_plan(self, key, operands, needs, settings, whole):
        made, found[0] = found[0], None
        try:
            plan = plan_anew(self, key, operands, needs, settings, True)
        except Exception:
            assert made is None, f"a template of {self.name} accepts what its planner refuses"
            raise
        if made:
            assert_alike(made, plan.runnable())
        elif not whole:
            values = [x.layout if isinstance(x, Ref) else kind for x, kind in zip(operands, key, strict=False)]
            template = templates.traced(functools.partial(self.on_symbols, plan))
            self.templates.add(signature_of((*values, *settings), needs), template)
        counts[plan.name]["fitted" if made else "traced"] += 1
        return made or plan

    forget_plans()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Primitive, "_find", property(lambda self: functools.partial(find, self)))
        patch.setattr(Primitive, "_new_plan", new_plan)
        patch.setattr(primitive, "_remember", lambda *_: None)
        patch.setattr(abi.state, "symbolic_calls", 1)  # which sends every call to Python
        try:
            yield counts
        finally:
            forget_plans()
