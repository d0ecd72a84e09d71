"""Tensors, plans and the graph. Ops attach their methods to `Tensor`, and are reached only through those."""

__effects__ = "observed"
