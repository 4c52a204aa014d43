"""Processor instructions that Numba has no name for. Arrays are contiguous, and indices are flat."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

instruction: Callable[[Callable[..., Any]], Any] = intrinsic
CAN_PAUSE = binding.get_process_triple().startswith("x86_64")
_WORD = ir.IntType(64)
_ROUTINE = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])


def _element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _atomic(operation: str, array: Any, index: Any) -> Any:
    """An instruction that changes an int64 by LLVM's `operation`, and returns what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _element_pointer(context, builder, signature, arguments)
        return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

    return types.int64(array, index, types.int64), generate


@instruction
def fetch_and_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to an int64 atomically, and return what it held."""
    return _atomic("add", array, index)


@instruction
def exchange(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Replace an int64 atomically, and return what it held."""
    return _atomic("xchg", array, index)


@instruction
def observe(_: Any, array: Any, index: Any) -> Any:
    """Read an int64 that other threads change, and see all that they wrote before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_element_pointer(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, index), generate


@instruction
def pause(_: Any) -> Any:
    """Leave the core to its other hardware thread for some tens of nanoseconds, if `CAN_PAUSE`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if CAN_PAUSE:
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])
        return context.get_dummy_value()

    return types.void(), generate


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an element. It is harmless out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(_element_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, data_cache = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(function, [pointer, for_reading, keep_close, data_cache])
        return context.get_dummy_value()

    return types.void(array, index), generate


@instruction
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to an int64 and to the next, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = ir.VectorType(_WORD, 2)(ir.Undefined)
        for lane, value in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, value, cgutils.int32_t(lane))
        element = _element_pointer(context, builder, signature, arguments)
        pointer = builder.bitcast(element, pair.type.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=8), pair), pointer, align=8)
        return context.get_dummy_value()

    return types.void(array, index, types.int64, types.int64), generate


def _define_routine(kernel: Any, saved_type: Any) -> Any:
    """A function of saved arguments and a part, which calls `kernel` with the part for the first of them."""
    routine = ir.Function(kernel.module, _ROUTINE, kernel.name + ".part")
    routine.linkage = "internal"
    builder = ir.IRBuilder(routine.append_basic_block())
    saved = builder.load(builder.inttoptr(routine.args[0], saved_type.as_pointer()))
    arguments = [builder.extract_value(saved, at) for at in range(1, len(saved_type))]
    # Numba's functions take places for their result and their exception before their arguments.
    places = [builder.alloca(place.type.pointee) for place in kernel.args[: -len(saved_type)]]
    builder.call(kernel, [*places, routine.args[1], *arguments], attrs=("noinline",))
    builder.ret_void()
    return routine


@instruction
def this_call(_: Any) -> Any:
    """Two addresses with which `repeat_call` calls the running kernel again, until that returns."""
    result = types.UniTuple(types.int64, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.make_anonymous_struct(builder, context.call_conv.get_arguments(builder.function))
        saved = cgutils.alloca_once_value(builder, values)
        routine = _define_routine(builder.function, values.type)
        return context.make_tuple(builder, result, [builder.ptrtoint(at, _WORD) for at in (routine, saved)])

    return result(), generate


@instruction
def repeat_call(_: Any, routine: Any, saved: Any, part: Any) -> Any:
    """Make the call that `this_call` described, with `part` for its first argument."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.call(builder.inttoptr(arguments[0], _ROUTINE.as_pointer()), arguments[1:])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate


@instruction
def call_address(_: Any, address: Any) -> Any:
    """Call a C function that takes nothing and returns an int."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.int32_t, [])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [])

    return types.int32(types.int64), generate
