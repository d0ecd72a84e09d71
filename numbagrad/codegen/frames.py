"""The memory that a loop nest, its generated body and its table agree on."""

import numpy as np

# A loop's arguments: this header; for each operand its slot, offset, row stride and column stride; then for each
# axis of tiles its extent and every operand's stride. The first two of those axes step over columns and rows.
HEADER = np.dtype([(name, "i8") for name in ("rows", "columns", "tile_rows", "tile_columns", "divisor")])
FRAME_HEADER = 16  # a frame is the status, the divisor, then each operand's address, row stride and column stride
TOTAL_BYTES = 512  # room for the wide and the narrow total of one reduction
MAX_REDUCTIONS = 16
TOTALS_WORDS = MAX_REDUCTIONS * TOTAL_BYTES // 8
SQUARE_BYTES = 1024  # the same memory holds the squares of transposed inputs
MAX_SQUARES = 8 * TOTALS_WORDS // SQUARE_BYTES
