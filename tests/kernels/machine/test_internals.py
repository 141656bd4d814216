"""If a library renames a private hook, our override would silently never run."""

import pytest
from numba.core.compiler import CompileResult

from nearkin.kernels.machine import internals, pipeline

OURS = [internals.HelperDispatcher] + [
    kind
    for kind in vars(pipeline).values()
    if isinstance(kind, type) and kind.__module__ == pipeline.__name__
]


@pytest.mark.parametrize("kind", OURS)
def test_numba_still_has_every_hook_that_is_overridden(kind):
    original = next(base for base in kind.__mro__ if base.__module__.startswith("numba."))
    hooks = [
        name for name, value in vars(kind).items() if callable(value) or isinstance(value, property)
    ]
    assert hooks
    for hook in hooks:
        assert hasattr(original, hook), f"Numba's {original.__name__} no longer has {hook}"


def test_numba_can_still_store_compiled_code():
    assert callable(CompileResult._reduce)
    assert callable(CompileResult._rebuild)
