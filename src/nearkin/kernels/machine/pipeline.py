"""Numba's compiler pipeline, with two changes.

Loops stay as they are written: kernels are vectorised by hand, and their short loops only get
slower when LLVM unrolls them. And code is optimised only once, a helper as part of the kernels that
call it, which saves nearly half of the compile time.
"""

from typing import Any

from llvmlite import ir
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _PlainLoopLower(Lower):
    def post_lower(self) -> None:
        super().post_lower()
        hints = [
            self.module.add_metadata([ir.MetaDataString(self.module, name), *values])
            for name, *values in (
                ("llvm.loop.unroll.disable",),
                ("llvm.loop.isvectorized", ir.IntType(32)(1)),
            )
        ]
        # A loop's description starts with a reference to itself. Only back edges heed it.
        loop = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        loop.operands = (loop, *hints)
        for block in self.function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":
                block.terminator.metadata["llvm.loop"] = loop


class _KernelLibrary(JITCodeLibrary):
    """Optimised once. Numba's earlier rounds are for reference counts, of which there are none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Helpers arrive as shared symbols, which could neither be dropped nor lose arguments.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _PlainLoopLowering(NativeLowering):
    _name = "nearkin_plain_loop_lowering"

    @property
    def lowering_class(self) -> type:
        return _PlainLoopLower

    def run_pass(self, state: Any) -> bool:
        codegen, name = state.targetctx.codegen(), state.func_id.func_qualname
        if not state.flags.no_cpython_wrapper:
            state.library = _KernelLibrary(codegen, name)
            state.library.enable_object_caching()
            return super().run_pass(state)
        state.library = _HelperLibrary(codegen, name)
        state.flags.no_compile = True
        changed = super().run_pass(state)
        # Callers find a function's code by its entry point, and any unique object will do.
        state.cr = state.cr._replace(cfunc=object())
        state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return changed


class PlainLoops(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_PlainLoopLowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
            if step
            not in (InlineClosureLikes, NopythonRewrites)  # for features that no kernel uses
        ]
        pipeline.finalize()
        return [pipeline]
