"""The step that runs any other once for each sample of a batch, with no Python in between."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from numbagrad.core import dtypes
from numbagrad.core.layout import Layout, Shape, contiguous_strides, layout_of
from numbagrad.core.plans.code import native_code
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Scalar, Step, Word, aligned
from numbagrad.runtime.abi import WORD

_FOR_SAMPLES = native_code("repeat.for_samples")


def samples_of(ref: Ref, sizes: Shape, strides: Shape) -> Ref:
    """The bytes of every sample, of which `ref` is the first."""
    return ref._replace(layout=layout_of((*sizes, ref.layout.span), dtypes.uint8, (*strides, 1)))


@dataclasses.dataclass(frozen=True, slots=True)
class Repeated:
    """Slot i of `step` is `places[i]`: a number, or the bytes of all the samples, with the batch's axes first."""

    step: Step
    sizes: Shape
    places: tuple[Ref | Scalar, ...]

    @staticmethod
    def of(step: Step, sizes: Shape, strides_of: Callable[[Ref], Shape]) -> Repeated:
        """`strides_of(ref)` has the bytes from one sample to the next along each axis."""
        seen = list(dict.fromkeys([*step.reads, *step.writes]))

        def renumbered(x: Ref | Scalar) -> Ref | Scalar:
            return Ref(seen.index(x), 0, x.layout) if isinstance(x, Ref) else Scalar(seen.index(x), x.type)

        places = [samples_of(x, sizes, strides_of(x)) if isinstance(x, Ref) else x for x in seen]
        return Repeated(step.rebind(renumbered), sizes, tuple(places))

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]:
        return self.places

    @property
    def writes(self) -> tuple[Ref, ...]:
        return tuple([place for ref in self.step.writes if isinstance(place := self.places[ref.slot], Ref)])

    def rebind(self, change: Change) -> Repeated:
        return Repeated(self.step, self.sizes, tuple(map(change, self.places)))

    def lower(self, allocate: Allocate) -> list[Launch]:
        places = list(self.places)

        def temporary(layout: Layout) -> Ref:
            shape = (*self.sizes, aligned(layout.span))
            places.append(allocate(layout_of(shape, dtypes.uint8, contiguous_strides(shape))))
            return Ref(len(places) - 1, 0, layout)

        return [self._launch(launch, places) for launch in self.step.lower(temporary)]

    def _launch(self, launch: Launch, places: list[Ref | Scalar]) -> Launch:
        """Random draws must come in order, and Python holds the GIL, so those stay on one thread."""
        samples, reserved = math.prod(self.sizes), aligned(WORD * len(places))
        total = samples * launch.items
        joined = total if launch.kept or getattr(self.step, "exclusive", False) else 1
        words: list[Word] = [launch.code, launch.items, joined, len(self.sizes), len(places), reserved, *self.sizes]
        for x in places:
            words += (x.slot, x.offset, *x.strides[:-1]) if isinstance(x, Ref) else (x.slot, 0, *[0] * len(self.sizes))
        return launch._replace(
            code=_FOR_SAMPLES,
            words=words + launch.words,
            items=total // joined,
            work=samples * launch.work,
            scratch=reserved + launch.scratch,
        )
