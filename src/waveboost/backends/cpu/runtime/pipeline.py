"""Numba's compiler, less the work that our kernels do not need. It halves the time of a first fit.

Numba would optimise each helper and generate its machine code, only to do both again in every caller. Here a
helper stays plain LLVM IR until it is inlined into a kernel.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global

from waveboost.backends.compile_notice import announce_compiling
from waveboost.backends.cpu.runtime import short_forms
from waveboost.backends.cpu.runtime.intrinsics import integer, largest, smallest
from waveboost.backends.cpu.runtime.lowering import ShortLowering

_UNUSED_PASSES = {
    *("with_lifting", "inline_closure_likes", "make_function_op_code_to_jit_function", "inline_inlinables"),
    *("inline_overloads", "find_literally", "literal_unroll", "LiteralPropagation", "nopython_rewrites"),
}
"""For what kernels do without: `with`, inner functions, comprehensions and array expressions."""
_QUICK_BUILTINS = {"min": smallest, "max": largest, "int": integer}
"""Numba would compile a function of its own for each set of types that these meet."""


class ShortPipeline(compiler.Compiler):
    """The passes that plain loops need."""

    def define_pipelines(self) -> list[PassManager]:
        (full,) = super().define_pipelines()
        short = PassManager(full.pipeline_name)
        # Legalization marks where each variable dies, which only the counting of references needs.
        unused = _UNUSED_PASSES if self.state.flags.nrt else {*_UNUSED_PASSES, "ir_legalization"}
        for step, description in full.passes:
            if step.name() not in unused:
                short.add_pass(ShortLowering if step is NativeLowering else step, description)
        short.finalize()
        return [short]

    def compile_extra(self, function: Any) -> Any:
        if function.__module__.startswith("waveboost."):
            announce_compiling("CPU")
        state = self.state
        if state.library is None:
            state.library = _KernelLibrary(state.targetctx.codegen(), function.__qualname__)
            state.library.enable_object_caching()
        state.typingctx = _RememberingTypes(state.typingctx)
        names = function.__globals__ | _QUICK_BUILTINS
        copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
        copy.__qualname__ = function.__qualname__
        copy.__module__ = function.__module__
        with _without_collecting():
            return super().compile_extra(copy)


class _RememberingTypes:
    """A typing context for one compilation. Inference asks it about the same calls until nothing changes."""

    def __init__(self, context: Any) -> None:
        self._context, self._resolved = context, cache(lambda *call: context.resolve_function_type(*call, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, arguments, keywords)
        return self._resolved(function, tuple(arguments))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A compilation makes millions of objects, which Python would search for cycles again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class _KernelLibrary(JITCodeLibrary):
    """Optimises a kernel once, with its helpers, and its long entry from Python or C not at all."""

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.name.startswith(("_ZN7cpython", "cfunc.")):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlinedLibrary(JITCodeLibrary):
    """IR that is only ever linked into other libraries."""

    def _optimize_functions(self, module: object) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True

    def with_callees(self) -> list[Any]:
        """Callers come first, since the linker takes only what is already referred to."""
        return list(dict.fromkeys([self, *self._linking_libraries]))


def _helper_flags() -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    # Helpers allocate nothing, so they can skip the atomic reference counts on their array arguments.
    flags.nrt, flags.error_model = False, "numpy"
    return flags


def register_helper(function: Callable[..., object]) -> None:
    """Let kernels call a function, with positional arguments. Constants share the code of their type."""

    @cache
    def compiled(arguments: tuple[types.Type, ...]) -> Any:
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _InlinedLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            typing, target, function, arguments, None, _helper_flags(), {}, library, ShortPipeline
        )

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: Sequence[types.Type], keywords: dict[str, types.Type]) -> Any:
            return None if keywords else compiled(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs(result.library.with_callees())
        return short_forms.call(context, builder, result.fndesc, values)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)
