"""Programs of loops, branches, loads and stores: their derivatives, and their machine code."""
