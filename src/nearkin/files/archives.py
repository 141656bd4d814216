"""What model and index files share: a zip of one JSON manifest and plain arrays, with no pickle."""

import json
import math
import mmap
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from nearkin.arrays import Array
from nearkin.files.safe_output import replacing
from nearkin.kernels.machine.spans import aligned
from nearkin.search.checks import check_fits

_MAX_EXPANSION = 200  # nearkin stores entries as they are, but a user may have zipped them again
_DAMAGE = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, SyntaxError,
    TypeError, ValueError, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_ALIGNMENT = 64  # bytes, of which a .npy header is a multiple too
# From the zip format's APPNOTE: a local header, which ends in the lengths of the name and of the
# extra fields that follow it; a zip64 field of two sizes; and the id of Android's padding field.
_LOCAL_HEADER, _ZIP64_FIELD, _PADDING_ID = struct.Struct("<26xHH"), 20, 0xD935
_BYTES_AT_ONCE = 1 << 20


class Refusal(Exception):
    """A whole file cannot be opened as asked. Any other error while reading one means damage."""


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} is not valid")


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def array(self, name: str, array: Array) -> None:
        self.blocks(name, array.shape, array.dtype, [array])

    def blocks(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Array]
    ) -> None:
        """Write an array from its consecutive parts: little-endian, and aligned for mapping."""
        info, dtype = zipfile.ZipInfo(f"{name}.npy"), dtype.newbyteorder("<")
        before = _LOCAL_HEADER.size + len(info.filename) + _ZIP64_FIELD + 6
        padding = -(self._archive.start_dir + before) % _ALIGNMENT
        info.extra = struct.pack("<HHH", _PADDING_ID, 2 + padding, _ALIGNMENT) + bytes(padding)
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        with self._archive.open(info, "w", force_zip64=True) as entry:
            np.lib.format.write_array_header_1_0(entry, header)
            for block in blocks:
                entry.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)


@contextmanager
def writing(path: str | os.PathLike[str], kind: str, manifest: dict[str, Any]) -> Iterator[Writer]:
    """A file of a ``kind``, such as "model", that is replaced whole or not at all."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"{kind}.json"), json.dumps(manifest))
        yield Writer(archive)


class Reader:
    def __init__(self, file: IO[bytes], kind: str) -> None:
        self._file, self._archive = file, zipfile.ZipFile(file)
        self.size = sum(entry.file_size for entry in self._archive.infolist())
        require(self.size <= _MAX_EXPANSION * os.fstat(file.fileno()).st_size, "unpacked size")
        self.manifest: dict[str, Any] = json.loads(self._archive.read(f"{kind}.json"))

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._archive.namelist()

    def array(
        self, name: str, kinds: str, shape: tuple[int, ...] | None = None, is_mapped: bool = False
    ) -> Array:
        """An array of one of NumPy's ``kinds``. Unless it is mapped, its checksum is tested."""
        info = self._archive.getinfo(f"{name}.npy")
        with self._archive.open(info) as entry:
            require(np.lib.format.read_magic(entry) == (1, 0), name)
            stated, is_fortran, dtype = np.lib.format.read_array_header_1_0(entry)
            require(dtype.kind in kinds and not is_fortran and shape in (None, stated), name)
            # The header is not trusted with how much memory to take.
            size = math.prod(stated) * dtype.itemsize
            require(entry.tell() + size == info.file_size, name)
            if is_mapped:
                return self._mapped(info, entry.tell(), stated, dtype)
            content = aligned((size,), np.uint8)
            for start in range(0, size, _BYTES_AT_ONCE):
                some = content[start : start + _BYTES_AT_ONCE]
                some[:] = np.frombuffer(entry.read(len(some)), np.uint8, len(some))
        return np.ndarray(stated, dtype, content).astype(dtype.newbyteorder("="), copy=False)

    def _mapped(
        self, info: zipfile.ZipInfo, skipped: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> Array:
        memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        lengths = _LOCAL_HEADER.unpack_from(memory, info.header_offset)
        start = info.header_offset + _LOCAL_HEADER.size + sum(lengths) + skipped
        if info.compress_type != zipfile.ZIP_STORED or start % _ALIGNMENT or not dtype.isnative:
            raise Refusal("was zipped again, and cannot be mapped; load it and save it once more")
        return np.ndarray(shape, dtype, memory, start)


def kind_of(path: str | os.PathLike[str]) -> str | None:
    """Whether a file is a "model" or an "index", going by the name of its manifest."""
    with open(path, "rb") as file:
        start = file.read(64)
        names = [start[_LOCAL_HEADER.size :]] if start.startswith(b"PK") else []
        with suppress(*_DAMAGE):
            names += [name.encode() for name in zipfile.ZipFile(file).namelist()]
    kinds = (
        kind
        for kind in ("model", "index")
        for name in names
        if name.startswith(f"{kind}.json".encode())
    )
    return next(kinds, None)


@contextmanager
def reading(path: str | os.PathLike[str], kind: str, version: int) -> Iterator[Reader]:
    """A file of a format up to ``version``. What goes wrong inside the block is blamed on it."""
    is_ours = kind_of(path) == kind
    with open(path, "rb") as file:
        try:
            reader = Reader(file, kind)
            is_ours = reader.manifest["format"] == f"nearkin {kind}"
            require(is_ours and reader.manifest["version"] >= 1, "format")
            if reader.manifest["version"] > version:
                raise Refusal(
                    f"is in {kind} format {reader.manifest['version']}, from a newer nearkin; this "
                    f"one reads up to format {version}. Upgrade nearkin to open it"
                )
            yield reader
        except Refusal as refusal:
            raise ValueError(f"{path} {refusal}") from None
        except _DAMAGE as error:
            problem = (
                f"is damaged or cut short ({error})" if is_ours else f"is not a nearkin {kind} file"
            )
            raise ValueError(f"{path} {problem}") from None


def check_memory(size: int) -> None:
    try:
        check_fits(size, "it", "it cannot be loaded on this machine")
    except ValueError as error:
        raise Refusal(f"is too large: {error}") from None
