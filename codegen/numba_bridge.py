"""Every use of Numba's private API: turning LLVM text into an `njit` function.

A kernel is `njit(lambda arguments: body(arguments))`, where `body` is an intrinsic that calls into
our module. That needs none of Numba's library of Python and NumPy functions, which takes longer to
load than most kernels take to compile, so the pipeline here leaves it out.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, compiler, config, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from codegen import cpython
from codegen.target import Target


class _Object(types.Opaque):
    """A Python object that crosses Numba's wrapper untouched."""


_OBJECT = _Object("ad_object")
register_model(_Object)(models.OpaqueModel)
unbox(_Object)(lambda kind, obj, context: NativeValue(obj))
box(_Object)(lambda kind, value, context: value)


@cache
def _codegen() -> Any:
    for name, address in cpython.symbols().items():
        llvm.add_symbol(name, address)
    return cpu_target.target_context.codegen()


@cache
def host_target() -> Target:
    triple, _, features = _codegen().magic_tuple()
    return Target.describe(triple, features)


def _parse(text: str) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = llvm.get_process_triple(), _codegen()._data_layout
    module.verify()
    return module


def _optimise(module: Any) -> None:
    """One pass of LLVM's pipeline. Loops arrive vectorised, and unrolled as far as pays."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = False
    options.slp_vectorization = False
    builder = llvm.create_pass_builder(_codegen()._tm, options)
    builder.getModulePassManager().run(module, builder)


def optimised(text: str) -> str:
    with global_compiler_lock:
        module = _parse(text)
        _optimise(module)
        return str(module)


def assembly(text: str) -> str:
    with global_compiler_lock:
        return _codegen()._tm.emit_assembly(_parse(optimised(text)))


class _Library(JITCodeLibrary):
    """Optimises once, where Numba's own library does so three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        _optimise(self._final_module)


class _Compiler(compiler.CompilerBase):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        library = _Library(_codegen(), "ad")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("ad")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def compile_entry(text: str, symbol: str) -> Callable[[Any], Any]:
    """A callable for the function `PyObject *symbol(PyObject *)` that `text` defines."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.active_code_library.add_llvm_module(_parse(text))
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), args)

    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        return _OBJECT(_OBJECT), generate

    def kernel(arguments: Any) -> Any:
        return body(arguments)

    # Numba links by name, so two kernels must never share one.
    kernel.__name__ = kernel.__qualname__ = f"{symbol}_kernel"
    if config.DISABLE_JIT:
        raise RuntimeError("compiled functions need Numba's JIT: unset NUMBA_DISABLE_JIT")
    options = {"no_cfunc_wrapper": True, "fastmath": False, "pipeline_class": _Compiler}
    return numba.njit(**options)(kernel).compile((_OBJECT,))
