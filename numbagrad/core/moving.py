"""Moving a storage's bytes to other memory, so that every tensor on them follows."""

from numbagrad.core import dtypes, observer
from numbagrad.core.layout import layout_of
from numbagrad.core.ownership import is_sole_holder
from numbagrad.core.tensor import Tensor, root_of, wrap
from numbagrad.runtime import storage
from numbagrad.runtime.storage import Storage


class _Homes(list[object]):
    """The owner of a storage that has moved: all the memory that it has had, with the present last.

    None is freed before the storage is, since an array, or a kernel on another thread, may still point to it.
    """


def bytes_of(memory: Storage) -> Tensor:
    """A whole storage as a uint8 tensor."""
    return wrap(memory, 0, layout_of((memory.nbytes,), dtypes.uint8), Tensor)


def home_of(memory: Storage) -> Storage:
    """The storage that owns or borrows the memory that this one is on now."""
    root = root_of(memory)
    return root.owner[-1] if isinstance(root.owner, _Homes) else root  # type: ignore[return-value]


def move(tensor: Tensor, home: Storage, nbytes: int) -> None:
    """Put a tensor's storage on the first `nbytes` of `home`, which the caller has filled."""
    if is_sole_holder(tensor):  # then nothing has to follow, and the old memory can be freed
        home.version, home.written, home.nbytes = tensor._storage.version, tensor._storage.written, nbytes
        tensor._storage = home
        return
    root = root_of(tensor._storage)
    root.owner = _Homes([*(root.owner if isinstance(root.owner, _Homes) else [root.owner]), home])
    _point(root, home, nbytes)


def _point(root: Storage, home: Storage, nbytes: int) -> None:
    memory: Storage | None = root
    while memory is not None:
        memory.address, memory.nbytes, memory.writable = home.address, nbytes, home.writable
        memory = memory.next_alias


def resize(tensor: Tensor, nbytes: int) -> None:
    """Give a tensor's storage another length. The bytes that still fit are kept."""
    if home_of(tensor._storage).owner is not None:
        raise RuntimeError("this storage is not resizable, as its memory is borrowed or shared")
    if nbytes < 0:
        raise RuntimeError(f"a storage cannot have {nbytes} bytes")
    if watching := observer.current():
        watching.exposed(tensor)
    if nbytes <= home_of(tensor._storage).nbytes:
        return _point(root_of(tensor._storage), home_of(tensor._storage), nbytes)
    # Where earlier homes are kept, doubling bounds their total.
    kept = tensor._storage.nbytes
    home = storage.allocate(nbytes if is_sole_holder(tensor) else max(nbytes, 2 * kept))
    if kept:
        bytes_of(home).narrow(0, 0, kept).copy_(bytes_of(tensor._storage))
    return move(tensor, home, nbytes)
