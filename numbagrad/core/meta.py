"""The meta device. Its tensors have a `MetaLayout` and no memory, and an op on one is planned but runs nothing."""

import sys
from collections.abc import Callable
from typing import Any

from numbagrad.core import observer
from numbagrad.core.device import CPU, META, device, device_of
from numbagrad.core.layout import MetaLayout
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import Results
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi

abi.state.meta_layout, abi.state.cpu = abi.immortal(MetaLayout), abi.immortal(CPU)
abi.state.cpu_name, abi.state.device_keyword = (abi.immortal(sys.intern(text)) for text in ("cpu", "device"))


class Making(observer.Observer):
    """A block whose ops all give meta tensors. They allocate nothing, and draw no random numbers."""

    def __call__(self, plan: Plan, operands: tuple[object, ...]) -> Results:
        assert plan.primitive
        return plan.primitive.on_meta(plan.operands, plan.needs, plan.settings, operands)


def make(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a factory. By default its result is on the device of the tensor that it follows."""
    wanted: device = device_of(kwargs.get("device"), args[0].device if args and isinstance(args[0], Tensor) else CPU)
    if wanted is not META:
        return factory(*args, **kwargs)
    with Making():
        return factory(*args, **kwargs | {"device": META})
