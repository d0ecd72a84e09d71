"""Ops on the order of elements."""
