"""The older name of `hub.load_state_dict_from_url`."""

from numbagrad.compat.unsupported import Absent
from numbagrad.hub import load_state_dict_from_url as load_url

__all__ = ["load_url"]

try:
    from tqdm import tqdm  # which libraries import from here
except ImportError:
    tqdm = Absent("numbagrad.utils.model_zoo.tqdm", "progress bars without tqdm")
