"""Data parallelism: each rank trains a copy of a module on its own share of the batch."""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from numbagrad.autograd.hooks import hooks_after_accumulation
from numbagrad.core.tensor import Tensor
from numbagrad.distributed import collectives
from numbagrad.distributed.world import ProcessGroup, world
from numbagrad.nn.modules.module import Module
from numbagrad.ops.construction import tensor


class DistributedDataParallel(Module):
    """Starts every rank from rank 0's parameters, and averages their gradients at the end of each `backward`.

    That is also when rank 0's buffers are copied to the others, if `broadcast_buffers`. A parameter that some pass
    leaves without a gradient needs `find_unused_parameters`. The other options of PyTorch's change no result.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        world(process_group)
        if device_ids or output_device is not None:
            raise ValueError(f"device_ids and output_device are for GPUs, but got {device_ids} and {output_device}")
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.find_unused_parameters = find_unused_parameters or static_graph
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.require_backward_grad_sync = True
        if not self._trained():
            raise RuntimeError("DistributedDataParallel is not needed when a module has no parameter to train.")
        if init_sync:
            self._start_alike([*module.parameters(), *(module.buffers() if broadcast_buffers else ())])
        self._attach()

    def _trained(self) -> list[Tensor]:
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    def _start_alike(self, state: list[Tensor]) -> None:
        outlines: list[Any] = []
        collectives.all_gather_object(outlines, [f"{x.dtype.name}{list(x.shape)}" for x in state])
        for rank, outline in enumerate(outlines):
            if outline != outlines[0]:
                raise RuntimeError(f"every rank needs the same model, but 0 has {outlines[0]} and {rank} has {outline}")
        collectives.broadcast_all(state, self.bucket_bytes_cap)

    def _attach(self) -> None:
        hook = functools.partial(_synchronise, weakref.ref(self))  # weakly: the parameters hold the hook
        for parameter in self._trained():
            hooks_after_accumulation(parameter)[DistributedDataParallel, id(self)] = hook

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let backward passes accumulate gradients on each rank. The next one outside averages their sum."""
        earlier, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = earlier


def _synchronise(reference: weakref.ref[DistributedDataParallel]) -> None:
    if (model := reference()) is None or not model.require_backward_grad_sync:
        return
    trained = model._trained()
    if model.find_unused_parameters:
        trained = _used_anywhere(trained)
    if len(grads := [p.grad for p in trained if p.grad is not None]) < len(trained):
        names = [name for name, p in model.module.named_parameters() if p.requires_grad and p.grad is None]
        raise RuntimeError(f"{', '.join(names)} did not receive a gradient: pass find_unused_parameters=True")
    collectives.average_all(grads, model.bucket_bytes_cap)
    if model.broadcast_buffers:
        collectives.broadcast_all(list(model.module.buffers()), model.bucket_bytes_cap)


def _used_anywhere(parameters: list[Tensor]) -> list[Tensor]:
    """Those that have a gradient on any rank. Where they have none, they get zeros."""
    flags = tensor([parameter.grad is not None for parameter in parameters])
    collectives.all_reduce(flags, collectives.ReduceOp.MAX)
    used = [parameter for parameter, flag in zip(parameters, flags.tolist(), strict=True) if flag]
    for parameter in used:
        if parameter.grad is None:
            parameter.grad = parameter.new_zeros(parameter.shape)
    return used


class DataParallel(Module):
    """With no GPUs to share a batch between, it only calls the module. Its state's keys start with `module.`."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module, self.device_ids = module, list[int]()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
