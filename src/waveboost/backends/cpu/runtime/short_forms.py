"""LLVM IR for indexing, counted loops and calls, in a third of Numba's instructions.

Numba passes every field of a struct through the stack. LLVM removes that, but kernels do little else, so it
is slow to compile. A change here can alter which loops LLVM specialises, and with that a kernel's speed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

_ITEM_SIZE, _DATA, _SHAPE, _STRIDES = range(3, 7)
"""The fields of an array, after its two owners and its size."""
_ZERO = cgutils.intp_t(0)


class Index(NamedTuple):
    """An integer of a pointer's width."""

    value: ir.Value
    may_be_negative: bool


def length(builder: ir.IRBuilder, array: ir.Value, axis: int = 0) -> ir.Value:
    return builder.extract_value(array, [_SHAPE, axis])


def _from_start(builder: ir.IRBuilder, at: ir.Value, count: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", at, _ZERO), builder.add(at, count), at)


def _offset(builder: ir.IRBuilder, array: ir.Value, indices: Sequence[Index]) -> ir.Value:
    offset = None
    for axis, (at, may_be_negative) in enumerate(indices):
        count = length(builder, array, axis)
        at = _from_start(builder, at, count) if may_be_negative else at
        offset = at if offset is None else builder.add(builder.mul(offset, count), at)
    return offset


def element(builder: ir.IRBuilder, array: ir.Value, indices: Sequence[Index]) -> ir.Value:
    """The address in a contiguous array, given an index for each dimension."""
    return builder.gep(builder.extract_value(array, _DATA), [_offset(builder, array, indices)])


def row(builder: ir.IRBuilder, array: ir.Value, indices: Sequence[Index], kind: ir.Type) -> ir.Value:
    """The same with an index for all but the last dimension."""
    count = length(builder, array, len(indices))
    return _view(builder, array, builder.mul(_offset(builder, array, indices), count), count, kind)


def span(builder: ir.IRBuilder, array: ir.Value, bounds: ir.Value) -> ir.Value:
    """A slice without a step, of a contiguous array of one dimension."""
    count = length(builder, array)

    def bound(field: int, least: ir.Value) -> ir.Value:
        at = _from_start(builder, builder.extract_value(bounds, field), count)
        return _at_least(builder, builder.select(builder.icmp_signed(">", at, count), count, at), least)

    start = bound(0, _ZERO)
    return _view(builder, array, start, builder.sub(bound(1, start), start), array.type)


def _at_least(builder: ir.IRBuilder, value: ir.Value, least: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", value, least), least, value)


def _view(
    builder: ir.IRBuilder, array: ir.Value, first: ir.Value, count: ir.Value, kind: ir.Type
) -> ir.Value:
    owner, parent, item_size, data = (builder.extract_value(array, at) for at in (0, 1, _ITEM_SIZE, _DATA))
    view = struct(builder, kind, owner, parent, count, item_size, builder.gep(data, [first]))
    return builder.insert_value(builder.insert_value(view, count, [_SHAPE, 0]), item_size, [_STRIDES, 0])


def struct(builder: ir.IRBuilder, kind: ir.Type, *fields: ir.Value) -> ir.Value:
    whole = kind(ir.Undefined)
    for position, field in enumerate(fields):
        whole = builder.insert_value(whole, field, position)
    return whole


def counter(builder: ir.IRBuilder, numbers: ir.Value, kind: ir.Type) -> ir.Value:
    """Numba's iterator for a range with the step 1: its next number, stop, step and remaining count."""
    start, stop, step = (builder.extract_value(numbers, field) for field in range(3))
    count = _at_least(builder, builder.sub(stop, start), start.type(0))
    following, remaining = (cgutils.alloca_once_value(builder, value) for value in (start, count))
    return struct(builder, kind, following, stop, step, remaining)


def next_number(builder: ir.IRBuilder, iterator: ir.Value, kind: ir.Type) -> ir.Value:
    """Advance the iterator of any range. The result is a number and whether it is valid."""
    following, step, remaining = (builder.extract_value(iterator, field) for field in (0, 2, 3))
    number, count = builder.load(following), builder.load(remaining)
    is_valid = builder.icmp_signed(">", count, count.type(0))
    with builder.if_then(is_valid):
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), remaining)
        builder.store(builder.add(number, step), following)
    return struct(builder, kind, number, is_valid)


def call(context: Any, builder: ir.IRBuilder, callee: Any, values: Sequence[ir.Value]) -> ir.Value:
    """Call the function that `callee` describes. It raises nothing, so its status goes unread."""
    assert not isinstance(callee.restype, types.Optional), "The status is what tells None from a value."
    function = context.declare_function(builder.module, callee)
    result, error = (cgutils.alloca_once(builder, slot.type.pointee) for slot in function.args[:2])
    arguments = context.get_arg_packer(callee.argtypes).as_arguments(builder, values)
    builder.call(function, [result, error, *arguments])
    return context.get_returned_value(builder, callee.restype, builder.load(result))
