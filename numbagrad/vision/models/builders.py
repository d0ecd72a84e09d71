"""The functions that build each named architecture."""

from collections.abc import Callable
from typing import TypeVar

Model = TypeVar("Model")


def builder(name: str, summary: str, make: Callable[..., Model], **fixed: object) -> Callable[..., Model]:
    """The public function `name`, which calls `make` with the `fixed` keywords and its caller's."""

    def build(*, weights: object = None, progress: bool = True, pretrained: bool = False, **kwargs: object) -> Model:
        if weights is not None or pretrained:
            raise NotImplementedError(
                f"{name}(weights=...) does not download weights: use model.load_state_dict(numbagrad.load(path))"
            )
        return make(**fixed, **kwargs)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"{summary}\n\nIts weights are random: asking for trained ones raises. Keywords go to its class."
    build.__module__ = make.__module__
    return build
