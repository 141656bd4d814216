"""Compiled kernels on disk.

Numba's own cache misses edits to callees, skips folders that it cannot write and crashes on damaged
files. This one is keyed on all the kernel sources, reads from anywhere and checks what it loads.
"""

import hashlib
import os
import re
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import resources
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from platformdirs import user_cache_path

import nearkin
from nearkin import forks
from nearkin.kernels.machine.internals import Compiled, from_bytes, processor, to_bytes

_PATIENCE = 60  # seconds
_DIGEST_SIZE = hashlib.sha256().digest_size
_KEPT_SECONDS, _MAX_BUILDS = 30 * 86_400, 20
_BUILD_NAME = re.compile("[0-9a-f]{16}")
_ENTRY_NAME = re.compile(r"[0-9a-f]{24}\.\w+|\.writable")
# Those of numba.config that change what it compiles.
_NUMBA_SETTINGS = (
    "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "USING_SVML",
    "DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES", "DEBUG_JIT", "DEBUG_NRT", "FULL_TRACEBACKS",
    "LLVM_REFPRUNE_PASS", "LLVM_REFPRUNE_FLAGS",
)  # fmt: skip


def has_feature(name: str) -> bool:
    return f"+{name}" in processor()[2].split(",")


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)
        elif entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()


def _build_key() -> str:
    """A digest of everything that decides the machine code."""
    python = (sys.version, EXTENSION_SUFFIXES[0], sys.flags.optimize)
    versions = [package.__version__ for package in (nearkin, numba, llvmlite, np)]
    settings = [getattr(numba.config, name, None) for name in _NUMBA_SETTINGS]
    digest = hashlib.sha256(repr((python, versions, processor(), settings)).encode())
    for source in _sources(resources.files("nearkin") / "kernels"):
        digest.update(source)
    return digest.hexdigest()[:16]


_KEY = _build_key()  # now, while the files are those that were imported


def folder() -> Path:
    """Where this version's kernels for this processor are kept."""
    return Path(os.environ.get("NEARKIN_CACHE_DIR") or user_cache_path("nearkin")) / _KEY


@cache
def _note_use() -> None:
    with suppress(OSError):
        os.utime(folder())


@cache
def _prune() -> None:
    """Delete the builds that have long been unused. The folder may hold other things too."""
    with suppress(OSError):
        builds = [path for path in folder().parent.iterdir() if _BUILD_NAME.fullmatch(path.name)]
        builds.sort(key=os.path.getmtime, reverse=True)
        for rank, build in enumerate(builds):
            if rank >= _MAX_BUILDS or time.time() - os.path.getmtime(build) > _KEPT_SECONDS:
                with suppress(OSError):
                    for entry in build.iterdir():
                        if _ENTRY_NAME.fullmatch(entry.name):
                            entry.unlink()
                    build.rmdir()


def _path(name: str, argument_types: tuple[Any, ...]) -> Path:
    return (
        folder() / f"{hashlib.sha256(repr((name, argument_types)).encode()).hexdigest()[:24]}.bin"
    )


def load(name: str, argument_types: tuple[Any, ...]) -> Compiled | None:
    try:
        content = _path(name, argument_types).read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    if hashlib.sha256(payload).digest() != checksum:
        return None
    _note_use()
    return from_bytes(payload)


@contextmanager
def turn_to_compile(name: str, argument_types: tuple[Any, ...]) -> Iterator[None]:
    """Wait for any process that is compiling the same kernel, as a fellow worker may be."""
    forks.wait_before("filelock")
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # no folder, no locks, or too long a wait
            folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                FileLock(_path(name, argument_types).with_suffix(".lock"), _PATIENCE)
            )
        yield


def save(name: str, argument_types: tuple[Any, ...], compiled: Compiled) -> None:
    """Keep ``compiled`` if the folder allows it; without a cache, each process compiles."""
    with suppress(OSError):
        if _build_key() == _KEY:  # else an upgrade or a new setting may have reached the code
            _write(_path(name, argument_types), compiled)
            _prune()


def _write(path: Path, compiled: Compiled) -> None:
    payload = to_bytes(compiled)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
