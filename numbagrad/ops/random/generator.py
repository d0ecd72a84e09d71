"""Random generators. The state is a tensor that plans write, so `compile` replays draws and sees reseeding."""

import contextlib
import functools
import operator
import os
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from numbagrad.core import dtypes, observer
from numbagrad.core.device import DeviceLike, device
from numbagrad.core.layout import layout_of
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor, array_of, from_array, wrap
from numbagrad.runtime import storage
from numbagrad.runtime.jit.kernel import Kernel

_WORDS = 624
_DEFAULT_SEED = 67280421310721
# The state as `kernels.random.mersenne_twister` keeps it, and as PyTorch saves it.
_STATE = np.dtype(
    [("words", "u4", _WORDS), ("room", "u4", 16), ("seed", "u8"), ("spare", "f8"), ("has_spare", "i4"), ("next", "i4")]
)
_SAVED = np.dtype(
    {
        "names": ["seed", "left", "seeded", "next", "words", "spare", "has_spare"],
        "formats": ["u8", "i4", "i4", "u8", ("u8", _WORDS), "f8", "i4"],
        "offsets": [0, 8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)
_SEED = Kernel("random.mersenne_twister.seed")


@primitive()
def _seed(plan: Plan, state: Ref, value: Scalar) -> Ref:
    plan.launch(_SEED, state, value, writes=[state], exclusive=True)
    return state


class Generator:
    """A stream of random numbers, to pass to an op as `generator`. For one seed it is the stream of PyTorch's CPU.

    A new one always starts from the same seed. `default_generator`, which ops use when they are given none, is seeded
    by the operating system.

    >>> first, second = numbagrad.Generator().manual_seed(1), numbagrad.Generator().manual_seed(1)
    >>> numbagrad.rand(3, generator=first).equal(numbagrad.rand(3, generator=second))
    True
    """

    def __init__(self, device: DeviceLike = "cpu") -> None:
        if device is not None and str(device).partition(":")[0] != "cpu":
            raise NotImplementedError(f"numbagrad runs only on the CPU, not on {device}")

    @functools.cached_property
    def _state(self) -> Tensor:
        """Made at first use, so that importing the library runs no kernel."""
        layout = layout_of((_STATE.itemsize // 4,), dtypes.int32)
        empty = wrap(storage.allocate(layout.span), 0, layout, Tensor)
        if self is default_generator:
            return observer.own(lambda: _seed(empty, int.from_bytes(os.urandom(8), signed=True)))
        with observer.suspended():  # unrecorded, or `compile` would reseed it at each replay
            return _seed(empty, _DEFAULT_SEED)

    @property
    def device(self) -> device:
        """The CPU."""
        return self._state.device

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream from a seed, which must fit in 64 bits, signed or not."""
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"the seed {seed} does not fit in 64 bits")
        _seed(self._state, seed - 2**64 if seed >= 2**63 else seed)
        return self

    def seed(self) -> int:
        """Reseed from the operating system, and return the seed."""
        observer.unreplayable("takes a seed from the operating system")
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream last started from, as an unsigned number."""
        return int(array_of(self._state).view(_STATE)["seed"][0])

    def get_state(self) -> Tensor:
        """A copy of the state as a uint8 vector, for `set_state` here or in PyTorch."""
        state, saved = array_of(self._state).view(_STATE), np.zeros(1, _SAVED)
        for field in ("seed", "words", "has_spare"):
            saved[field] = state[field]
        saved["spare"] = np.where(state["has_spare"], state["spare"], 0)
        saved["seeded"], saved["next"], saved["left"] = 1, state["next"], _WORDS + 1 - state["next"]
        return from_array(saved.view(np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        """Continue the stream from where it was when `get_state` returned `new_state`."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            given = new_state.dtype if isinstance(new_state, Tensor) else type(new_state).__name__
            raise TypeError(f"a generator's state is a uint8 tensor, as get_state() returns, but got {given}")
        if new_state.numel() != _SAVED.itemsize:
            raise RuntimeError(f"a generator's state has {_SAVED.itemsize} bytes, but got {new_state.numel()}")
        saved, state = array_of(new_state).flatten().view(_SAVED), np.zeros(1, _STATE)
        if not (saved["seeded"][0] and 0 < saved["left"][0] <= _WORDS and saved["next"][0] <= _WORDS):
            raise RuntimeError(
                "these bytes are not a generator's state: it is unseeded, or its position is out of range"
            )
        for field in ("seed", "words", "spare", "has_spare"):
            state[field] = saved[field]
        state["next"] = _WORDS + 1 - saved["left"]
        self._state.copy_(from_array(state.view(np.int32)))
        return self

    def clone_state(self) -> "Generator":
        """An independent generator whose next draws are the same as this one's."""
        return Generator().set_state(self.get_state())

    def __getstate__(self) -> bytes:
        return array_of(self.get_state()).tobytes()

    def __setstate__(self, saved: bytes | tuple[int, None, Tensor]) -> None:
        """Takes our own bytes, or PyTorch's (seed, offset, state), of which the state alone matters on a CPU."""
        self.set_state(saved[2] if isinstance(saved, tuple) else from_array(np.frombuffer(saved, np.uint8)))


default_generator = Generator()


def state_of(generator: Generator | None) -> Tensor:
    """The tensor that a draw reads and advances. None stands for the default generator."""
    if generator is None:
        return default_generator._state
    if not isinstance(generator, Generator):
        raise TypeError(f"argument 'generator' must be a Generator, not {type(generator).__name__}")
    return generator._state


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, so that the draws that follow can be repeated, and return it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator from the operating system, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator last started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """A copy of the default generator's state, as a uint8 vector for `set_rng_state`."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back to a state from `get_rng_state`."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, device_type: str | None = None
) -> Iterator[None]:
    """A block after which the default generator is as it was before, if `enabled`.

    `devices` and `device_type` choose among accelerators' generators, of which there are none.

    >>> with numbagrad.random.fork_rng():
    ...     inside = numbagrad.rand(3)
    >>> inside.equal(numbagrad.rand(3))
    True
    """
    saved = default_generator._state.clone()
    try:
        yield
    finally:
        if enabled:
            default_generator._state.copy_(saved)
