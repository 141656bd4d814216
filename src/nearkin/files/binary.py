"""Reading Parquet, .npy and .npz files."""

import io
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.notes import Note, listed
from nearkin.columns.table import Table, typed_table
from nearkin.files.errors import blaming_damage, check_width
from nearkin.files.options import ReadOptions
from nearkin.search.checks import check_fits

_CELLS_PER_PIECE = 1 << 19
_MIN_PIECE_ROWS = 1024


class _ForeignType(pa.ExtensionType):
    """A type of another library's, such as pandas' periods, kept so that it can be written back."""

    def __init__(self, storage: Any, name: str, description: bytes) -> None:
        self._description = description
        super().__init__(storage, name)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._description

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: Any, description: bytes) -> _ForeignType:
        return cls(storage, "nearkin.foreign", description)


def _whole_type(field: Any) -> Any:
    notes = field.metadata or {}
    if isinstance(field.type, pa.BaseExtensionType) or b"ARROW:extension:name" not in notes:
        return field.type
    name, description = notes[b"ARROW:extension:name"], notes.get(b"ARROW:extension:metadata", b"")
    return _ForeignType(field.type, name.decode(), description)


def parquet_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    with blaming_damage(source, "a Parquet file"):
        parquet = ParquetFile(file)
        schema, done = parquet.schema_arrow, 0
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        names, types = schema.names, list(map(_whole_type, schema))
    check_width(source, len(names))
    order = sorted(
        range(len(names)), key=lambda column: names[column] not in index
    )  # pandas' is last

    def piece(columns: list[Any]) -> Table:
        typed = [
            pa.ExtensionArray.from_storage(types[c], columns[c])
            if isinstance(types[c], _ForeignType)
            else columns[c]
            for c in order
        ]
        return typed_table(source, [names[column] for column in order], typed, done)

    if not parquet.metadata.num_rows or not names:
        yield piece([pa.nulls(0, kind) for kind in schema.types])
        return
    # A cell that holds a vector is many values.
    groups = map(parquet.metadata.row_group(0).column, range(parquet.metadata.num_columns))
    width = sum(group.num_values for group in groups) // max(
        parquet.metadata.row_group(0).num_rows, 1
    )
    batches = parquet.iter_batches(max(_CELLS_PER_PIECE // max(width, len(names)), _MIN_PIECE_ROWS))
    while True:
        with blaming_damage(source, "a Parquet file"):
            if (batch := next(batches, None)) is None:
                break
            batch.validate(full=True)
            table = piece(batch.columns)
        yield table
        done += len(batch)
    if not done:
        raise ValueError(f"{source} is damaged: its rows are missing")


def _native(values: Array) -> Array:
    """In a type that Arrow has, and in C order."""
    floats = np.float32 if values.itemsize <= 4 else np.float64
    dtype = {"b": np.uint8, "f": floats}.get(values.dtype.kind, values.dtype.newbyteorder("="))
    return np.array(values, dtype, order="C")


def _matrix_pieces(source: str, values: Array) -> Iterator[Table]:
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.dtype.kind not in "biufU" or not values.size:
        raise ValueError(
            f"{source} must hold rows and columns of numbers, not {values.dtype} of shape "
            f"{values.shape}"
        )
    check_width(source, values.shape[1])
    step = max(_CELLS_PER_PIECE // values.shape[1], _MIN_PIECE_ROWS)
    for start in range(0, len(values), step):
        yield typed_table(
            source, None, list(map(pa.array, _native(values[start : start + step].T))), start
        )


def npy_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    with blaming_damage(source, "a .npy file of numbers"):
        values = np.load(file) if isinstance(file, io.BytesIO) else np.load(source, "r")
    return _matrix_pieces(source, values)


def _as_column(values: Array) -> Any:
    flat = pa.array(_native(values).ravel())
    return (
        flat
        if len(flat) == len(values)
        else pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(values))
    )


def npz_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    """One array is a table. Several are its columns, with a matrix as a column of vectors."""
    unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
    check_fits(4 * unpacked, f"the arrays in {source}", "save fewer of them")
    file.seek(0)
    with blaming_damage(source, "an .npz file of numbers"):
        arrays = dict(np.load(file))
    if options.sheet is not None:
        if options.sheet not in arrays:
            raise ValueError(
                f"{source} has no array {options.sheet!r}; it has {listed(list(arrays))}"
            )
        arrays = {options.sheet: arrays[options.sheet]}
    if {"indptr", "format"} <= set(arrays):
        raise ValueError(f"{source} holds a sparse matrix; search it with nearkin.Index in Python")
    largest = max(arrays, key=lambda name: arrays[name].size)
    used = {
        name: values
        for name, values in arrays.items()
        if values.shape[:1] == arrays[largest].shape[:1]
        and values.ndim
        and values.size
        and values.dtype.kind in "biufUM"
    }
    others = listed([repr(name) for name in arrays if name not in used and name != largest])
    notes = (Note(f"{source}: read {largest!r}, and not {others}", "sheet"),) if others else ()
    if len(used) < 2:
        yield from (
            replace(piece, notices=notes) for piece in _matrix_pieces(source, arrays[largest])
        )
    else:
        yield replace(
            typed_table(source, list(used), list(map(_as_column, used.values()))), notices=notes
        )
