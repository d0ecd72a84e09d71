"""Tools for parameters and their gradients."""

from types import ModuleType
from typing import TypeVar

from numbagrad.compat import module_paths
from numbagrad.nn.utils.clip_grad import *  # noqa: F403
from numbagrad.nn.utils.convert_parameters import *  # noqa: F403
from numbagrad.nn.utils.fusion import *  # noqa: F403
from numbagrad.nn.utils.reparametrize import *  # noqa: F403
from numbagrad.nn.utils.reparametrize import SpectralNorm, WeightNorm
from numbagrad.random import fork_rng

module_paths.also_as(__name__, "spectral_norm weight_norm")

_Layer = TypeVar("_Layer")


def skip_init(module_cls: type[_Layer], *args: object, **kwargs: object) -> _Layer:
    """Make a module whose parameters the caller will set, without advancing the random generator."""
    with fork_rng():
        return module_cls(*args, **kwargs)


def __getattr__(name: str) -> ModuleType:
    return module_paths.import_child(__name__, name)
