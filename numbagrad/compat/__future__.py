"""PyTorch's switches for how a Module's parameters are converted. Ours always keep their identity."""

from numbagrad.compat import hints
from numbagrad.compat.unsupported import Unsupported


def _only_off(value: bool) -> None:
    if value:
        raise Unsupported("this switch", "replacing or swapping parameters when a Module is converted")


get_overwrite_module_params_on_conversion = get_swap_module_params_on_conversion = hints.no
set_overwrite_module_params_on_conversion = set_swap_module_params_on_conversion = _only_off
