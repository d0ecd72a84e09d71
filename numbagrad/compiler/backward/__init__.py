"""The graph behind a compiled call's results, and the backward passes through it."""
