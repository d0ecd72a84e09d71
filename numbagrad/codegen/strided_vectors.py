"""Whole vectors whose lanes lie apart in memory. The CPU's own gathers and scatters are several times slower."""

from llvmlite import ir

from numbagrad.codegen import vectors
from numbagrad.codegen.vectors import I1, I32, I64, IR


def _every(step: int, lanes: int) -> IR:
    return ir.VectorType(I1, step * lanes)([int(lane % step == 0) for lane in range(step * lanes)])


def load_every(builder: ir.IRBuilder, pointer: IR, kind: IR, step: int) -> IR:
    """Every second, third or fourth element, picked out of a longer vector."""
    longer = vectors.load(builder, pointer, ir.VectorType(kind.element, step * kind.count), _every(step, kind.count))
    return vectors.shuffle(builder, longer, longer, range(0, step * kind.count, step))


def store_every(builder: ir.IRBuilder, pointer: IR, value: IR, step: int) -> None:
    """Store the lanes `step` elements apart, with one masked store of a longer vector."""
    lanes = value.type.count
    longer = vectors.shuffle(builder, value, value, [lane // step for lane in range(step * lanes)])
    vectors.store(builder, pointer, longer, _every(step, lanes))


def load_each(builder: ir.IRBuilder, pointer: IR, kind: IR, stride: IR) -> IR:
    """Lane by lane, `stride` bytes apart."""
    value = kind(ir.Undefined)
    for lane in range(kind.count):
        element = vectors.load(builder, builder.gep(pointer, [builder.mul(stride, I64(lane))]), kind.element)
        value = builder.insert_element(value, element, I32(lane))
    return value


def store_each(builder: ir.IRBuilder, pointer: IR, value: IR, stride: IR) -> None:
    """Store lane by lane, `stride` bytes apart."""
    for lane in range(value.type.count):
        address = builder.gep(pointer, [builder.mul(stride, I64(lane))])
        vectors.store(builder, address, builder.extract_element(value, I32(lane)))
