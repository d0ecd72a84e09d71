"""The sizes of the matrix product's tiles and blocks, which planners and kernels both need."""

from numbagrad.runtime import host

# A tile's accumulators, one row of B and one element of A fill the registers.
TILE_VECTORS = 4 if host.VECTOR_REGISTERS == 32 else 2
TILE_ROWS = 6
LINE_BYTES = 64
PANEL_BYTES = TILE_VECTORS * host.VECTOR_BYTES  # the width of a tile
DEPTH = 256  # a tile's rows of A stay in the L1 cache,
BLOCK_BYTES = 2048 if host.VECTOR_BYTES == 64 else 1024  # and DEPTH rows of B this wide stay in L2
STRIP_ROWS = 48  # rows of a transposed A that are copied together
STREAMS = 16  # channels that a convolution stages side by side
DOT_ROWS, DOT_COLUMNS = 3, 4  # a result no larger than either may be taken by dot products, rather than by tiles

SCRATCH_BYTES = DEPTH * (BLOCK_BYTES + STRIP_ROWS * 8) + PANEL_BYTES
NANOSECONDS_PER_BYTE = 0.2 / host.VECTOR_BYTES  # of one multiply-add, for each byte of its dtype
