"""Data loading, checkpointing and other tools."""
