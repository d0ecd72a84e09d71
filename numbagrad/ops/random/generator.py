"""Random generators. The state is a tensor that plans write, so `compile` replays draws and sees reseeding."""

import contextlib
import functools
import operator
import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from numbagrad.core import dtypes, observer
from numbagrad.core.layout import layout_of
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor, array_of, from_array, wrap
from numbagrad.runtime import storage
from numbagrad.runtime.kernel import Kernel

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
    """A stream of random numbers. For one seed it is the stream of PyTorch's CPU generator."""

    def __init__(self, device: Any = "cpu") -> None:
        if device is not None and str(device).partition(":")[0] != "cpu":
            raise NotImplementedError(f"numbagrad runs only on the CPU, not on {device}")

    @functools.cached_property
    def _state(self) -> Tensor:
        """Made at first use, so that importing the library runs no kernel."""
        layout = layout_of((_STATE.itemsize // 4,), dtypes.int32)
        empty = wrap(storage.allocate(layout.span), 0, layout, Tensor)
        if self is default_generator:
            return observer.own(lambda: _seed(empty, int.from_bytes(os.urandom(8), signed=True)))
        with observer.suspended():  # or a recording would seed it again at each replay
            return _seed(empty, _DEFAULT_SEED)

    @property
    def device(self) -> Any:
        return self._state.device

    def manual_seed(self, seed: int) -> Self:
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"Overflow when unpacking long long: the seed {seed} does not fit in 64 bits")
        _seed(self._state, seed - 2**64 if seed >= 2**63 else seed)
        return self

    def seed(self) -> int:
        """Reseed from the operating system, and return the seed."""
        observer.unreplayable("takes a seed from the operating system")
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return int(array_of(self._state).view(_STATE)["seed"][0])

    def get_state(self) -> Tensor:
        """The state as bytes, which PyTorch's `set_state` also accepts."""
        state, saved = array_of(self._state).view(_STATE), np.zeros(1, _SAVED)
        for field in ("seed", "words", "has_spare"):
            saved[field] = state[field]
        saved["spare"] = np.where(state["has_spare"], state["spare"], 0)
        saved["seeded"], saved["next"], saved["left"] = 1, state["next"], _WORDS + 1 - state["next"]
        return from_array(saved.view(np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() != _SAVED.itemsize:
            raise RuntimeError(f"Expected an RNG state of {_SAVED.itemsize} bytes, but got {new_state.numel()}")
        saved, state = array_of(new_state).flatten().view(_SAVED), np.zeros(1, _STATE)
        if not (saved["seeded"][0] and 0 < saved["left"][0] <= _WORDS and saved["next"][0] <= _WORDS):
            raise RuntimeError("Invalid mt19937 state")
        for field in ("seed", "words", "spare", "has_spare"):
            state[field] = saved[field]
        state["next"] = _WORDS + 1 - saved["left"]
        self._state.copy_(from_array(state.view(np.int32)))
        return self

    def clone_state(self) -> "Generator":
        return Generator().set_state(self.get_state())

    def __getstate__(self) -> bytes:
        return array_of(self.get_state()).tobytes()

    def __setstate__(self, saved: bytes | tuple[int, None, Tensor]) -> None:
        """PyTorch pickles a seed and an offset before the state, which holds all that the CPU needs."""
        self.set_state(saved[2] if isinstance(saved, tuple) else from_array(np.frombuffer(saved, np.uint8)))


default_generator = Generator()


def state_of(generator: Generator | None) -> Tensor:
    if generator is None:
        return default_generator._state
    if not isinstance(generator, Generator):
        raise TypeError(f"argument 'generator' must be a Generator, not {type(generator).__name__}")
    return generator._state


def manual_seed(seed: int) -> Generator:
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    return default_generator.seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str | None = None) -> Iterator[None]:
    """Put the default generator back as it was when the block ends."""
    saved = default_generator._state.clone()
    try:
        yield
    finally:
        if enabled:
            default_generator._state.copy_(saved)
