"""Logs for TensorBoard, written by tensorboardX."""

import functools
import os
from collections.abc import Callable
from typing import Any

from numbagrad.core.tensor import Tensor

try:
    import tensorboardX
except ImportError as error:
    raise ImportError("utils.tensorboard needs: pip install 'numbagrad[tensorboard]'") from error


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value, Tensor):
        return value
    return value.item() if not value.ndim else value.detach().to(value.dtype.arithmetic).numpy()


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def converting(*args: Any, **kwargs: Any) -> Any:
        return method(*map(_plain, args), **_plain(kwargs))

    return converting


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    """tensorboardX's writer with PyTorch's arguments. Its `add_` methods take our tensors."""

    def __init__(
        self, log_dir: str | os.PathLike[str] | None = None, comment: str = "", purge_step: int | None = None,
        max_queue: int = 10, flush_secs: int = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        super().__init__(log_dir and os.fspath(log_dir), comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        return self.logdir

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: int | None = None, walltime: float | None = None,
        new_style: bool = False, double_precision: bool = False,
    ) -> None:  # fmt: skip
        if double_precision:
            raise NotImplementedError("add_scalar(double_precision=True) is not supported")
        super().add_scalar(tag, scalar_value, global_step, walltime)

    def add_hparams(
        self, hparam_dict: dict[str, Any], metric_dict: dict[str, Any], hparam_domain_discrete: Any = None,
        run_name: str | None = None, global_step: int | None = None,
    ) -> None:  # fmt: skip
        if hparam_domain_discrete:
            raise NotImplementedError("add_hparams(hparam_domain_discrete=...) is not supported")
        super().add_hparams(hparam_dict, metric_dict, run_name, global_step)

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("add_graph needs TorchScript, which numbagrad does not have: use numbagrad.draw")


for _name in dir(SummaryWriter):
    if _name.startswith("add_"):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(SummaryWriter, _name)))
