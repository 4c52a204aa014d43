"""Numba's pass from typed code to LLVM IR, with `short_forms` wherever they apply."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from waveboost.backends.cpu.runtime import short_forms
from waveboost.backends.cpu.runtime.short_forms import Index


class _ShortLower(Lower):
    """A method `_short_<op>` gives the value of such an expression, or None to leave it to Numba."""

    def alloca_lltype(self, name: str, kind: ir.Type, datamodel: object = None) -> ir.Value:
        return cgutils.alloca_once(self.builder, kind, name=name)  # Without measuring it for a debugger.

    def lower_expr(self, result: Any, expression: Any) -> Any:
        shortened = getattr(self, f"_short_{expression.op}", lambda *_: None)(result, expression)
        return super().lower_expr(result, expression) if shortened is None else shortened

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        kind, found = self.typeof(array.name), self._indices(array, index)
        is_number = isinstance(self.typeof(value.name), types.Number | types.Boolean)
        if not (is_number and found and len(found[0]) == kind.ndim):
            return super().lower_setitem(array, index, value, signature)
        pointer = short_forms.element(self.builder, self.loadvar(array.name), found[0])
        self.context.pack_value(self.builder, kind.dtype, self._cast_var(value, kind.dtype), pointer)
        return None

    def _is_plain(self, array: Any) -> bool:
        kind = self.typeof(array.name)
        is_contiguous = type(kind) is types.Array and kind.layout == "C" and kind.aligned
        return is_contiguous and not self.context.enable_boundscheck

    def _indices(self, array: Any, index: Any) -> tuple[list[Index], ir.Value | None] | None:
        """The integers of a plain array's index, and the slice without a step that may end it."""
        kind = self.typeof(index.name)
        is_tuple = isinstance(kind, types.BaseTuple)
        kinds = list(kind) if is_tuple else [kind]
        integers = kinds[:-1] if kinds[-1:] == [types.slice2_type] else kinds
        if not self._is_plain(array) or not all(isinstance(one, types.Integer) for one in integers):
            return None
        given = self.loadvar(index.name)
        values = cgutils.unpack_tuple(self.builder, given) if is_tuple else [given]
        indices = [
            Index(self.context.cast(self.builder, value, one, types.intp), one.signed)
            for value, one in zip(values, integers, strict=False)
        ]
        return indices, values[-1] if len(integers) < len(kinds) else None

    def _short_getitem(self, result: Any, expression: Any) -> ir.Value | None:
        return self._item(result, expression.value, expression.index)

    def _short_static_getitem(self, result: Any, expression: Any) -> ir.Value | None:
        array, index = expression.value, expression.index_var
        return None if index is None else self._item(result, array, index)

    def _item(self, result: Any, array: Any, index: Any) -> ir.Value | None:
        """An element, or a contiguous view of one dimension."""
        if (found := self._indices(array, index)) is None:
            return None
        builder, kind, view = self.builder, self.typeof(array.name), self.loadvar(array.name)
        indices, bounds = found
        if len(indices) == kind.ndim:
            value = self.context.unpack_value(
                builder, kind.dtype, short_forms.element(builder, view, indices)
            )
            return self.context.cast(builder, value, kind.dtype, result)
        if len(indices) != kind.ndim - 1 or result != kind.copy(ndim=1):
            return None
        if indices:
            view = short_forms.row(builder, view, indices, self.context.get_value_type(result))
        if bounds is not None:
            view = short_forms.span(builder, view, bounds)
        self.incref(result, view)
        return view

    def _short_binop(self, result: Any, expression: Any) -> ir.Value | None:
        """Numba would type it again for each constant operand, which only matters to a power."""
        context, signature = self.context, self.fndesc.calltypes[expression]
        if expression.fn is operator.pow or not all(isinstance(one, types.Number) for one in signature.args):
            return None
        apply = context.get_function(context.typing_context.resolve_value_type(expression.fn), signature)
        operands = map(self._cast_var, (expression.lhs, expression.rhs), signature.args)
        return context.cast(self.builder, apply(self.builder, tuple(operands)), signature.return_type, result)

    def _short_call(self, result: Any, expression: Any) -> ir.Value | None:
        function, arguments = getattr(self.typeof(expression.func.name), "typing_key", None), expression.args
        if expression.vararg:
            return None
        if function is len and self._is_plain(arguments[0]) and result == types.intp:
            return short_forms.length(self.builder, self.loadvar(arguments[0].name))
        if function is range and len(arguments) < 3:
            bounds = [self._cast_var(bound, result.dtype) for bound in arguments]
            zero, one = bounds[0].type(0), bounds[0].type(1)
            kind = self.context.get_value_type(result)
            return short_forms.struct(self.builder, kind, *[zero, *bounds][-2:], one)
        return None

    def _short_getiter(self, result: Any, expression: Any) -> ir.Value | None:
        if not isinstance(self.typeof(expression.value.name), types.RangeType):
            return None
        numbers = self.loadvar(expression.value.name)
        step = numbers.value if isinstance(numbers, ir.InsertValue) else None
        if not (isinstance(step, ir.Constant) and step.constant == 1):
            return None
        return short_forms.counter(self.builder, numbers, self.context.get_value_type(result))

    def _short_iternext(self, result: Any, expression: Any) -> ir.Value | None:
        if not isinstance(self.typeof(expression.value.name), types.RangeIteratorType):
            return None
        iterator, kind = self.loadvar(expression.value.name), self.context.get_value_type(result)
        return short_forms.next_number(self.builder, iterator, kind)

    def _short_pair_first(self, result: Any, expression: Any) -> ir.Value | None:
        if not isinstance(result, types.Integer) or result != self.typeof(expression.value.name).first_type:
            return None
        return self.builder.extract_value(self.loadvar(expression.value.name), 0)

    def _short_pair_second(self, result: Any, expression: Any) -> ir.Value:
        return self.builder.extract_value(self.loadvar(expression.value.name), 1)


@register_pass(mutates_CFG=True, analysis_only=False)
class ShortLowering(NativeLowering):
    """Takes the place of Numba's pass."""

    _name = "waveboost_lowering"
    lowering_class = _ShortLower
