"""Numbers that stand for any size. Code that runs on them leaves its arithmetic and its branches on a tape."""

from numbagrad.symbols.evaluation import evaluator
from numbagrad.symbols.numbers import (
    FloatSymbol,
    IntSymbol,
    Symbol,
    apply,
    as_index,
    float_from_bits,
    greater,
    hint,
    lesser,
    pinned,
    symbol_for,
    term_of,
)
from numbagrad.symbols.tape import Guarding, Tape, cached, current, guarding, paused, stop, unguarded

__effects__ = "observed"
