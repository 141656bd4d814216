"""Compiled kernels on disk.

Numba's own cache misses edits to callees, skips folders that it cannot write and crashes on damaged
files. This one is keyed on all the kernel sources, reads from anywhere and checks what it loads.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from platformdirs import user_cache_path

_PATIENCE = 60  # seconds
_DIGEST_SIZE = hashlib.sha256().digest_size


def processor() -> tuple[str, str, str]:
    """The system, processor name and features that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


def has_feature(name: str) -> bool:
    return f"+{name}" in processor()[2].split(",")


@cache
def _build_key() -> str:
    tools = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
    digest = hashlib.sha256(repr((tools, processor(), bool(numba.config.BOUNDSCHECK))).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def folder() -> Path:
    """Where this version's kernels for this processor are kept."""
    return Path(os.environ.get("NEARKIN_CACHE_DIR") or user_cache_path("nearkin")) / _build_key()


def _path(name: str, argument_types: tuple[Any, ...]) -> Path:
    return (
        folder() / f"{hashlib.sha256(repr((name, argument_types)).encode()).hexdigest()[:24]}.bin"
    )


def load(name: str, argument_types: tuple[Any, ...]) -> CompileResult | None:
    try:
        content = _path(name, argument_types).read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    if hashlib.sha256(payload).digest() != checksum:
        return None
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


@contextmanager
def turn_to_compile(name: str, argument_types: tuple[Any, ...]) -> Iterator[None]:
    """Wait for any process that is compiling the same kernel, as a fellow worker may be."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # no folder, no locks, or too long a wait
            folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                FileLock(_path(name, argument_types).with_suffix(".lock"), _PATIENCE)
            )
        yield


def save(name: str, argument_types: tuple[Any, ...], compiled: CompileResult) -> None:
    """Keep ``compiled`` if the folder allows it; without a cache, each process compiles."""
    payload = numba.core.serialize.dumps(compiled._reduce())
    path = _path(name, argument_types)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(path)
    with suppress(OSError):
        draft.unlink(missing_ok=True)
