"""The operations, one module for each family. Importing a module publishes its ops and attaches them to Tensor."""

import importlib
import pkgutil

from numbagrad.core import writes

__effects__ = "observed"

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
