"""The older home of `func.functional_call`."""

from numbagrad.func import _reparametrize_module, functional_call  # noqa: F401

__all__ = ["functional_call"]
