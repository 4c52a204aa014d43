"""Instructions that Numba has no name for. Arrays are contiguous, and indices are flat."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import intrinsic

Values: TypeAlias = Sequence[ir.Value]
Typing: TypeAlias = tuple[Signature, Callable[..., ir.Value]]
"""An instruction's signature, and the function that generates its code."""

instruction: Callable[[Callable[..., Typing]], Callable[..., Any]] = intrinsic
CAN_PAUSE = binding.get_process_triple().startswith("x86_64")
CAN_PERMUTE = "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
"""Whether the processor that kernels are compiled for has `copy_permuted`."""
_WORD = ir.IntType(64)
_EIGHT_LANES = ir.VectorType(ir.IntType(32), 8)
_CALLBACK = ir.FunctionType(ir.VoidType(), [_WORD] * 3)


def _element_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _extreme(typing: Any, beats: Callable[[Any, Any], bool], numbers: tuple[Type, ...]) -> Typing:
    """As in Python, the first number stays unless a later one beats it, which a NaN never does."""
    common = typing.unify_types(*map(types.unliteral, numbers))

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        best, *others = cgutils.unpack_tuple(builder, arguments[0])
        compare = context.get_function(beats, types.boolean(common, common))
        for other in others:
            best = builder.select(compare(builder, (other, best)), other, best)
        return best

    return common(types.StarArgUniTuple(common, len(numbers))), generate


@instruction
def smallest(typing: object, *numbers: Type) -> Typing:
    """What `min` means in a kernel."""
    return _extreme(typing, operator.lt, numbers)


@instruction
def largest(typing: object, *numbers: Type) -> Typing:
    """What `max` means in a kernel."""
    return _extreme(typing, operator.gt, numbers)


@instruction
def integer(_: object, number: Type) -> Typing:
    """What `int` means in a kernel. An integer keeps its type."""
    kind = types.unliteral(number) if isinstance(number, types.Integer) else types.int64

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return context.cast(builder, arguments[0], number, kind)

    return kind(number), generate


@instruction
def viewed(_: object, array: Any, dtype: Any) -> Typing:
    """`array.view(dtype)` of one dimension, without the checks that are slow to compile and to run."""
    assert array.ndim == 1 and array.layout == "C"
    result = array.copy(dtype=dtype.dtype)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        old = context.make_array(array)(context, builder, arguments[0])
        new = context.make_array(result)(context, builder)
        size = _WORD(dtype.dtype.bitwidth // 8)
        count = builder.udiv(builder.mul(old.nitems, _WORD(array.dtype.bitwidth // 8)), size)
        data = builder.bitcast(old.data, new.data.type)
        context.populate_array(new, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None)
        return new._getvalue()

    return result(array, dtype), generate


def _atomic(operation: str, array: Type, index: Type) -> Typing:
    """An instruction that changes an int64 by LLVM's `operation`, and returns what it held."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pointer = _element_pointer(context, builder, signature, arguments)
        return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

    return types.int64(array, index, types.int64), generate


@instruction
def fetch_and_add(_: object, array: Type, index: Type, amount: Type) -> Typing:
    """Add to an int64 atomically, and return what it held."""
    return _atomic("add", array, index)


@instruction
def atomic_exchange(_: object, array: Type, index: Type, value: Type) -> Typing:
    """Replace an int64 atomically, and return what it held."""
    return _atomic("xchg", array, index)


@instruction
def atomic_load(_: object, array: Type, index: Type) -> Typing:
    """Read an int64 that other threads change, and see all that they wrote before it."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.load_atomic(_element_pointer(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, index), generate


@instruction
def pause(_: object) -> Typing:
    """Leave the core to its other hardware thread for some tens of nanoseconds, if `CAN_PAUSE`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        if CAN_PAUSE:
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])
        return context.get_dummy_value()

    return types.void(), generate


@instruction
def prefetch(_: object, array: Type, index: Type) -> Typing:
    """Start loading an element. It is harmless out of bounds."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pointer = builder.bitcast(_element_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, data_cache = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(function, [pointer, for_reading, keep_close, data_cache])
        return context.get_dummy_value()

    return types.void(array, index), generate


@instruction
def copy_permuted(_: object, target: Type, place: Type, source: Type, first: Type, order: Type) -> Typing:
    """`target[place : place + 8] = source[first + order]`, for 32-bit values and an `order` of 0 to 7."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        def vector_at(position: int, index: ir.Value) -> ir.Value:
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            return builder.bitcast(builder.gep(data, [index]), _EIGHT_LANES.as_pointer())

        operands = [builder.load(vector_at(*where), align=4) for where in ((2, arguments[3]), (4, _WORD(0)))]
        kind = ir.FunctionType(_EIGHT_LANES, [_EIGHT_LANES] * 2)
        permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
        builder.store(builder.call(permute, operands), vector_at(0, arguments[1]), align=4)
        return context.get_dummy_value()

    return types.void(target, types.uint64, source, types.uint64, order), generate


@instruction
def add_pair(_: object, array: Type, index: Type, first: Type, second: Type) -> Typing:
    """Add to an int64 and to the next, as one vector."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pair = ir.VectorType(_WORD, 2)(ir.Undefined)
        for lane, value in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, value, cgutils.int32_t(lane))
        element = _element_pointer(context, builder, signature, arguments)
        pointer = builder.bitcast(element, pair.type.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=8), pair), pointer, align=8)
        return context.get_dummy_value()

    return types.void(array, index, types.int64, types.int64), generate


@instruction
def call_saved(_: object, place: Type, part: Type, parts: Type) -> Typing:
    """Call the `cfunc` whose address is at `place`, with the address of the words after it."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        place, part, parts = arguments
        callback = builder.load(builder.inttoptr(place, _CALLBACK.as_pointer().as_pointer()))
        builder.call(callback, [part, parts, builder.add(place, _WORD(8))])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate


@instruction
def load_word(_: object, address: Type) -> Typing:
    """The int64 at an address."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()))

    return types.int64(types.int64), generate


@instruction
def call_address(_: object, address: Type) -> Typing:
    """Call a C function that takes nothing and returns an int."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        kind = ir.FunctionType(cgutils.int32_t, [])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [])

    return types.int32(types.int64), generate
