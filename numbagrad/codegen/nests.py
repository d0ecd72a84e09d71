"""The loop nests behind every elementwise op, broadcast reduction, reduction and fused group.

Numba compiles each once. What a particular loop computes is linked in by `body`, so a new formula costs LLVM's time
alone. A work item is a tile of rows and columns, and columns are taken a vector at a time.
"""

from numba import types

from numbagrad.codegen import frames
from numbagrad.runtime.jit.dialect import foreign, inline, record, stack, words

as_header = record(frames.HEADER)
HEADER_BYTES, FRAME_HEADER, TOTALS_WORDS = frames.HEADER.itemsize, frames.FRAME_HEADER, frames.TOTALS_WORDS


operand_count = foreign("loop_operand_count", 0)
lanes = foreign("loop_lanes", 1)  # (wide)
clear = foreign("loop_clear", 1, types.void)  # (totals)
step = foreign("loop_step", 6, types.void)  # (frame, totals, row, column, count, wide)
fold = foreign("loop_fold", 1, types.void)  # (totals): the wide totals into the narrow ones
finish_row = foreign("loop_finish_row", 3, types.void)  # (frame, totals, row)
finish_columns = foreign("loop_finish_columns", 5, types.void)  # (frame, totals, column, count, wide)
turn = foreign("loop_turn", 6, types.void)  # (frame, totals, row, column, rows, columns)


@inline
def enter(item: int, slots: int, arguments: int, frame: int) -> tuple[int, int]:
    """Point the frame at a tile, and return how many rows and columns it has."""
    header, count = as_header(arguments), operand_count()
    operands, fields = words(arguments + HEADER_BYTES), words(frame + FRAME_HEADER)
    for i in range(count):
        slot, offset = operands[4 * i], operands[4 * i + 1]
        fields[3 * i] = words(slots)[slot] + offset if slot >= 0 else offset
        fields[3 * i + 1], fields[3 * i + 2] = operands[4 * i + 2], operands[4 * i + 3]
    rows, columns = min(header.rows, header.tile_rows), min(header.columns, header.tile_columns)
    axis = 0
    while item:
        at = 4 * count + axis * (count + 1)
        item, index = item // operands[at], item % operands[at]
        for i in range(count):
            fields[3 * i] += index * operands[at + 1 + i]
        if axis == 0:
            columns = min(columns, header.columns - index * header.tile_columns)
        elif axis == 1:
            rows = min(rows, header.rows - index * header.tile_rows)
        axis += 1
    return rows, columns


@inline
def open_frame(frame: int, arguments: int) -> None:
    words(frame)[0], words(frame)[1] = 0, as_header(arguments).divisor


def by_rows(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Elementwise work, and reductions along each row."""
    frame, totals = stack(2 + 3 * operand_count()), stack(TOTALS_WORDS)
    wide, narrow = lanes(1), lanes(0)
    open_frame(frame, arguments)
    for item in range(start, stop):
        rows, columns = enter(item, slots, arguments, frame)
        for row in range(rows):
            clear(totals)
            column = 0
            if columns >= wide:
                while column + wide <= columns:
                    step(frame, totals, row, column, wide, 1)
                    column += wide
                fold(totals)
            while column < columns:
                step(frame, totals, row, column, columns - column, 0)
                column += narrow
            finish_row(frame, totals, row)
    return words(frame)[0]


def once(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Work on single numbers."""
    frame = stack(2 + 3 * operand_count())
    open_frame(frame, arguments)
    enter(0, slots, arguments, frame)
    step(frame, 0, 0, 0, 1, 0)
    return words(frame)[0]


def by_columns(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Reductions down each column."""
    frame, totals = stack(2 + 3 * operand_count()), stack(TOTALS_WORDS)
    wide, narrow = lanes(1), lanes(0)
    open_frame(frame, arguments)
    for item in range(start, stop):
        rows, columns = enter(item, slots, arguments, frame)
        column = 0
        while column + wide <= columns:
            clear(totals)
            for row in range(rows):
                step(frame, totals, row, column, wide, 1)
            finish_columns(frame, totals, column, wide, 1)
            column += wide
        while column < columns:
            clear(totals)
            for row in range(rows):
                step(frame, totals, row, column, columns - column, 0)
            finish_columns(frame, totals, column, columns - column, 0)
            column += narrow
    return words(frame)[0]


def by_squares(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Elementwise work with transposed inputs, which are turned in registers a square at a time."""
    frame, totals = stack(2 + 3 * operand_count()), stack(TOTALS_WORDS)
    side = lanes(0)
    open_frame(frame, arguments)
    for item in range(start, stop):
        rows, columns = enter(item, slots, arguments, frame)
        for top in range(0, rows, side):
            for column in range(0, columns, side):
                turn(frame, totals, top, column, rows - top, columns - column)
                for row in range(top, min(top + side, rows)):
                    step(frame, totals, row, column, columns - column, 0)
    return words(frame)[0]
