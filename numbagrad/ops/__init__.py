"""The operations, grouped by subject. Importing a module publishes its ops and attaches them to Tensor."""

import importlib
import pkgutil

from numbagrad.core import writes

__effects__ = "observed"

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
