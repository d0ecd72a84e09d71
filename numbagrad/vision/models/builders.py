"""The functions that build each named architecture."""

from collections.abc import Callable
from typing import Any, TypeVar

Model = TypeVar("Model")


def builder(name: str, make: Callable[..., Model], **fixed: Any) -> Callable[..., Model]:
    def build(*, weights: Any = None, progress: bool = True, pretrained: bool = False, **kwargs: Any) -> Model:
        """The model with random weights. Keywords go to its class."""
        if weights is not None or pretrained:
            raise NotImplementedError(
                f"{name}(weights=...) does not download weights: use model.load_state_dict(numbagrad.load(path))"
            )
        return make(**fixed, **kwargs)

    build.__name__ = build.__qualname__ = name
    build.__module__ = make.__module__
    return build
