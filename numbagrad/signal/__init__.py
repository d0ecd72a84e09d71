"""Signal processing, as in `torch.signal`."""

from numbagrad.signal import windows

__effects__ = "guarded"
