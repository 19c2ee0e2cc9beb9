"""Numba's compiler, without the work that kernels do not need. It takes about two thirds of the time of the usual one.

Numba treats every function as a program of its own: it optimizes each step, turns it into machine code, and then
optimizes it again inside each caller. Here only a kernel becomes machine code, and an inline step is optimized only
in its caller. The passes for array expressions, closures and reference counts are left out: a kernel has none.

This is the only file that uses Numba's private interfaces, and the reason for the upper limit on its version.
"""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba.core import compiler, serialize, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager, register_pass

_call_types: dict[Any, Any] = {}


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a kernel and its steps, which gets one run of the optimizer in place of three."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _StepLibrary(_KernelLibrary):
    """The LLVM code of a step, which is only ever linked into its callers."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InlineLibrary(_StepLibrary):
    """The LLVM code of an inline step. Leaving other steps unoptimized too made some kernels a tenth slower."""

    def _optimize_final_module(self) -> None:
        pass


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """Turns a typed function into LLVM code, and a kernel also into machine code."""

    _name = "shardsmith_lowering"

    def run_pass(self, state: Any) -> bool:
        is_step = state.flags.no_compile = state.flags.no_cpython_wrapper  # Python cannot call a step
        library = (_InlineLibrary if state.flags.forceinline else _StepLibrary) if is_step else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        super().run_pass(state)
        if is_step:
            # Numba finds a step by its entry point, which must be a built-in function of its own. Nothing calls it.
            state.cr = state.cr._replace(cfunc=object().__sizeof__)
            state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


def _remembering(context: Any) -> Any:
    """Returns a typing context that works out the type of each call once. Numba does so in every round of inference."""

    def resolve(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not all(isinstance(argument, types.Type) for argument in arguments):
            return context.resolve_function_type(function, arguments, keywords)
        if isinstance(function, types.Dispatcher):  # a step would be compiled again for each constant argument
            arguments = tuple(map(types.unliteral, arguments))
        key = (function, *arguments)
        if key not in _call_types:
            _call_types[key] = context.resolve_function_type(function, arguments, keywords)
        return _call_types[key]

    own = copy.copy(context)
    own.resolve_function_type = resolve
    return own


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """The passes that compile a kernel or a step."""

    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = _remembering(self.state.typingctx)
        manager = PassManager("kernel")
        for each in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            untyped_passes.DeadBranchPrune,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(each)
        manager.finalize()
        return [manager]


OPTIONS: dict[str, Any] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": _Pipeline,
}


def dump(compiled: Any) -> bytes:
    """Returns the machine code of a compiled kernel, in the form that `load` takes."""
    [result] = compiled.overloads.values()
    if result.library.has_dynamic_globals:
        raise TypeError(f"The kernel {compiled.__name__} holds the address of a Python object, so it cannot be cached.")
    with global_compiler_lock:
        return bytes(serialize.dumps(result._reduce()))


def load(function: Callable[..., Any], options: dict[str, Any], data: bytes) -> Any:
    """Returns a compiled kernel without setting up the compiler, which would cost each process over half a second."""
    with global_compiler_lock:
        compiled = numba.njit(**options)(function)
        compiled.add_overload(compiler.CompileResult._rebuild(compiled.targetctx, *pickle.loads(data)))
        compiled.disable_compile()
    return compiled
