"""Training in several processes, on MPI. Start them with `mpiexec -n 2 python script.py`."""

import os
from types import ModuleType

from numbagrad.compat import hints, module_paths, stand_ins
from numbagrad.distributed.collectives import (
    ReduceOp,
    Work,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    reduce,
)
from numbagrad.distributed.world import (
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
    is_mpi_available,
)

__effects__ = "guarded"

stand_ins.supply(__name__)
module_paths.also_as(__name__, "distributed_c10d")


is_nccl_available = is_gloo_available = is_ucc_available = is_xccl_available = hints.no


class Backend:
    """The names that `init_process_group` takes. MPI serves them all."""

    GLOO, MPI, NCCL, UCC, XCCL = "gloo", "mpi", "nccl", "ucc", "xccl"


def is_torchelastic_launched() -> bool:
    """Whether `torchrun` has started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def __getattr__(name: str) -> ModuleType:
    """The submodules that are left out, such as `fsdp`, whose classes libraries name."""
    return module_paths.import_child(__name__, name)
