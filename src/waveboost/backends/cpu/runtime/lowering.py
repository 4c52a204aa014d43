"""Numba's pass from typed code to LLVM IR, with `short_forms` wherever they apply."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from waveboost.backends.cpu.runtime import short_forms
from waveboost.backends.cpu.runtime.short_forms import Index


class _ShortLower(Lower):
    def lower_expr(self, result: Any, expression: Any) -> Any:
        shortened = getattr(self, f"_short_{expression.op}", lambda *_: None)(result, expression)
        return super().lower_expr(result, expression) if shortened is None else shortened

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        is_number = isinstance(self.typeof(value.name), types.Number | types.Boolean)
        if not is_number or self._free_axes(array, index) != 0:
            return super().lower_setitem(array, index, value, signature)
        kind = self.typeof(array.name).dtype
        pointer = short_forms.element(self.builder, self.loadvar(array.name), self._indices(index))
        self.context.pack_value(self.builder, kind, self._cast_var(value, kind), pointer)
        return None

    def _is_plain(self, array: Any) -> bool:
        kind = self.typeof(array.name)
        is_contiguous = type(kind) is types.Array and kind.layout == "C" and kind.aligned
        return is_contiguous and not self.context.enable_boundscheck

    def _index_types(self, index: Any) -> list[Any]:
        kind = self.typeof(index.name)
        is_tuple = isinstance(kind, types.BaseTuple)
        return list(kind) if is_tuple else [kind]

    def _free_axes(self, array: Any, index: Any) -> int | None:
        """How many dimensions are left, if the array is plain and the index is of integers."""
        kinds = self._index_types(index)
        if not self._is_plain(array) or not all(isinstance(kind, types.Integer) for kind in kinds):
            return None
        return int(self.typeof(array.name).ndim) - len(kinds)

    def _indices(self, index: Any) -> list[Index]:
        given, is_tuple = self.loadvar(index.name), isinstance(self.typeof(index.name), types.BaseTuple)
        values = cgutils.unpack_tuple(self.builder, given) if is_tuple else [given]
        return [
            Index(self.context.cast(self.builder, value, kind, types.intp), kind.signed)
            for value, kind in zip(values, self._index_types(index), strict=True)
        ]

    def _short_getitem(self, result: Any, expression: Any) -> ir.Value | None:
        return self._item(result, expression.value, expression.index)

    def _short_static_getitem(self, result: Any, expression: Any) -> ir.Value | None:
        array, index = expression.value, expression.index_var
        return None if index is None else self._item(result, array, index)

    def _item(self, result: Any, array: Any, index: Any) -> ir.Value | None:
        builder, kind, free_axes = self.builder, self.typeof(array.name), self._free_axes(array, index)
        if free_axes == 0:
            pointer = short_forms.element(builder, self.loadvar(array.name), self._indices(index))
            value = self.context.unpack_value(builder, kind.dtype, pointer)
            return self.context.cast(builder, value, kind.dtype, result)
        is_span = self._is_plain(array) and kind.ndim == 1 and self.typeof(index.name) == types.slice2_type
        if not (is_span or free_axes == 1) or result != kind.copy(ndim=1):
            return None
        whole, view_type = self.loadvar(array.name), self.context.get_value_type(result)
        if is_span:
            view = short_forms.span(builder, whole, self.loadvar(index.name), view_type)
        else:
            view = short_forms.row(builder, whole, self._indices(index), view_type)
        self.incref(result, view)
        return view

    def _short_call(self, result: Any, expression: Any) -> ir.Value | None:
        function, arguments = getattr(self.typeof(expression.func.name), "typing_key", None), expression.args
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
