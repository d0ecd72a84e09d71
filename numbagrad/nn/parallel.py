"""Data parallelism: each rank trains a copy of a module on its own share of the batch."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

import numbagrad
from numbagrad.autograd.hooks import hooks_after_accumulation
from numbagrad.core import observer
from numbagrad.core.device import DeviceLike
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.distributed import collectives
from numbagrad.distributed.world import ProcessGroup, is_initialized, world
from numbagrad.nn.modules.module import Module

_TOPICS = 2**15  # message tags below this are valid in every MPI implementation


class DistributedDataParallel(Module):
    """Starts every rank from rank 0's parameters and buffers, and averages their gradients.

    A call first takes rank 0's buffers, and then has the next `backward` end by averaging. After a call under `no_sync`
    or `no_grad`, neither that averaging nor the next call's copying happens. A parameter that some pass leaves without
    a gradient needs `find_unused_parameters`. The options that tune PyTorch's buckets change no result.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Iterable[tuple[str, Tensor]] | None = None,
        param_to_hook_all_reduce: Tensor | None = None,
        mixed_precision: object = None,
        device_mesh: object = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: list[int] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        world(process_group)
        if device_ids or output_device is not None:
            raise ValueError(f"device_ids and output_device are for GPUs, but got {device_ids} and {output_device}")
        for name, value in {"mixed_precision": mixed_precision, "device_mesh": device_mesh}.items():
            if value is not None:
                _refuse(name)
        if (delay_all_reduce_named_params is None) != (param_to_hook_all_reduce is None):
            raise ValueError("give both delay_all_reduce_named_params and param_to_hook_all_reduce, or neither")
        if broadcast_buffers is not None:
            warnings.warn("broadcast_buffers is deprecated: use forward_sync_buffers", FutureWarning, stacklevel=2)
        with_buffers = broadcast_buffers is None or broadcast_buffers
        self.module, self.device_ids, self.output_device, self.dim = module, None, None, dim
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.forward_sync_buffers = with_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        megabytes = max(bucket_cap_mb_list) if bucket_cap_mb_list else 25 if bucket_cap_mb is None else bucket_cap_mb
        self.bucket_bytes_cap, self.require_backward_grad_sync = int(megabytes * 2**20), True
        if not _trained(self):
            raise RuntimeError(f"{type(module).__name__} has no parameter that requires a gradient, so none to average")
        if init_sync:
            buffers = _shared(self, module.named_buffers()) if with_buffers or self.forward_sync_buffers else {}
            _start_alike([*_shared(self, module.named_parameters()).values(), *buffers.values()], self.bucket_bytes_cap)
        _attach(self)

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(
        module: Module, params_and_buffers_to_ignore: Iterable[str]
    ) -> None:
        """Name the members that each rank keeps to itself, before the module is wrapped."""
        module._ddp_params_and_buffers_to_ignore = params_and_buffers_to_ignore

    @property
    def process_group(self) -> ProcessGroup:
        """The group of all ranks, which is the only one supported."""
        return world()

    @property
    def broadcast_buffers(self) -> bool:
        """The older name of `forward_sync_buffers`: whether calls start by taking rank 0's buffers."""
        return self.forward_sync_buffers

    @broadcast_buffers.setter
    def broadcast_buffers(self, wanted: bool) -> None:
        self.forward_sync_buffers = wanted

    @property
    def require_forward_param_sync(self) -> bool:
        """Whether the next call is due to take rank 0's buffers."""
        return bool(self.reducer.buffers_due)

    @require_forward_param_sync.setter
    def require_forward_param_sync(self, due: bool) -> None:
        self.reducer.buffers_due.fill_(due)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "reducer"}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__({"parameters_to_ignore": set(), "static_graph": False} | state)
        if "broadcast_buffers" in state:  # its name in version 0.1
            self.forward_sync_buffers = vars(self).pop("broadcast_buffers")
        _attach(self)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        averaging = is_grad_enabled() and self.require_backward_grad_sync
        ranks = world().size() if is_initialized() else 1  # a lone process may run a model that it has loaded
        if self.forward_sync_buffers and ranks > 1:
            self._sync_buffers()
        if averaging:
            self.reducer.ranks_due.fill_(ranks)
        output = self._run_ddp_forward(*inputs, **kwargs)
        self.require_forward_param_sync = averaging
        return output

    def _run_ddp_forward(self, *inputs: object, **kwargs: object) -> Any:
        return self.module(*inputs, **kwargs)

    def _sync_buffers(self) -> None:
        """Take rank 0's buffers if due. With gradients off, rank 0 does not wait, so that it can evaluate alone."""
        buffers = list(_shared(self, self.module.named_buffers()).values())
        if buffers and (observer.current() or self.require_forward_param_sync):
            with _unnoticed(buffers):
                for bucket in collectives.buckets(buffers, self.bucket_bytes_cap):
                    collectives.follow(self.reducer.buffers_due, *bucket, self.reducer.topic, is_grad_enabled())

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of calls made inside it accumulate on each rank. The next one outside averages their sum."""
        earlier, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = earlier

    def register_comm_hook(self, state: object, hook: object) -> NoReturn:
        """Not supported: raises NotImplementedError."""
        _refuse("register_comm_hook")

    def join(
        self, divide_by_initial_world_size: bool = True, enable: bool = True, throw_on_early_termination: bool = False
    ) -> NoReturn:
        """Not supported: raises NotImplementedError. Every rank must take the same number of steps."""
        _refuse("join")


class _Reducer:
    """What a call tells the next backward pass and the next call. It is kept in tensors, so `compile` can replay it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)  # the parameters to average; as in PyTorch, not those unfrozen later
        self.topic = next(world().job.topics) % _TOPICS if is_initialized() else 0
        self.ranks_due = numbagrad.tensor(1)  # how many ranks the next backward pass averages over: 1 for none
        self.buffers_due = numbagrad.tensor(True)


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(f"numbagrad does not support DistributedDataParallel's {name}")


def _shared(model: DistributedDataParallel, members: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {name: member for name, member in members if name not in model.parameters_to_ignore}


def _trained(model: DistributedDataParallel) -> dict[str, Tensor]:
    return {name: p for name, p in _shared(model, model.module.named_parameters()).items() if p.requires_grad}


def _start_alike(state: list[Tensor], bucket_bytes: int) -> None:
    outlines: list[Any] = []
    collectives.all_gather_object(outlines, [f"{x.dtype.name}{list(x.shape)}" for x in state])
    for rank, outline in enumerate(outlines):
        if outline != outlines[0]:
            raise RuntimeError(f"every rank needs the same model, but 0 has {outlines[0]} and {rank} has {outline}")
    collectives.broadcast_all(state, bucket_bytes)


def _attach(model: DistributedDataParallel) -> None:
    model.reducer = _Reducer(_trained(model))
    hook = functools.partial(_average, weakref.ref(model))  # weakly: the parameters hold the hook
    for parameter in _trained(model).values():
        hooks_after_accumulation(parameter)[DistributedDataParallel, id(model)] = hook


@contextlib.contextmanager
def _unnoticed(buffers: list[Tensor]) -> Iterator[None]:
    """Writes inside it leave the buffers' versions alone, so an earlier call's backward pass may still read them."""
    marks = [(buffer._storage, buffer._storage.version, buffer._storage.written) for buffer in buffers]
    yield
    for storage, version, written in marks:
        storage.version, storage.written = version, written


def _average(reference: weakref.ref[DistributedDataParallel]) -> None:
    if (model := reference()) is None:
        return
    ranks = model.reducer.ranks_due
    trained = {name: parameter for name, parameter in _trained(model).items() if name in model.reducer.names}
    searching = model.find_unused_parameters or model.static_graph
    # While `compile` records, the steps run even if no averaging is due, since it may be due when they are replayed.
    if (searching or not observer.current()) and ranks.item() == 1:
        return
    if searching:
        trained = _used_anywhere(trained)
    if missing := [name for name, parameter in trained.items() if parameter.grad is None]:
        _complain_if_due(ranks, ", ".join(missing))
    for parameter in trained.values():
        if parameter.grad is not None and parameter.grad.is_sparse:  # ranks hold different rows
            parameter.grad = parameter.grad.to_dense()
    grads = [parameter.grad for parameter in trained.values() if parameter.grad is not None]
    for bucket in collectives.buckets(grads, model.bucket_bytes_cap):
        collectives.average(ranks, *bucket)
    ranks.fill_(1)


@primitive(settings=1)
def _complain_if_due(plan: Plan, ranks: Ref, names: str) -> None:
    def check(count: NDArray[np.generic]) -> None:
        if count.item() > 1:
            raise RuntimeError(f"{names} did not receive a gradient: pass find_unused_parameters=True")

    plan.callback(check, [ranks], [])


def _used_anywhere(parameters: dict[str, Tensor]) -> dict[str, Tensor]:
    """The parameters that have a gradient on any rank. On a rank where one has none, it is given zeros."""
    flags = numbagrad.tensor([parameter.grad is not None for parameter in parameters.values()])
    collectives.all_reduce(flags, collectives.ReduceOp.MAX)
    used = {name: parameters[name] for name, flag in zip(parameters, flags.tolist(), strict=True) if flag}
    for parameter in used.values():
        if parameter.grad is None:
            parameter.grad = parameter.new_zeros(parameter.shape)
    return used


__path__: list[str] = []  # so that its submodules that are left out can be imported


class DataParallel(Module):
    """With no GPUs to share a batch between, it only calls the module. Its state's keys start with `module.`."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.device_ids = module, list[int]()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
