"""Primitives and their plans, from a planner's steps down to the table that the runtime runs."""
