"""Values of any Arrow type as cells: numbers, lists of numbers, or text that leaves nothing out."""

import json
import uuid
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_PERIOD_UNITS = {
    "Y": "Y",
    "A": "Y",
    "M": "M",
    "D": "D",
    "h": "h",
    "H": "h",
    "min": "m",
    "T": "m",
    "s": "s",
}


def is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def is_vector(kind: Any) -> bool:
    is_list = (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )
    return is_list and is_numeric(kind.value_type)


def _joined(*parts: Any) -> Any:
    texts = [part if isinstance(part, str) else part.cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def _whole_seconds(column: Any, kind: Any) -> Any:
    with suppress(pa.ArrowInvalid):  # a fraction of a second
        return column.cast(kind)
    return column


def _timestamps(column: Any) -> Any:
    # In UTC, since Arrow does not know every zone on every system.
    plain = _whole_seconds(column.cast(pa.timestamp(column.type.unit)), pa.timestamp("s"))
    return _joined(plain, "Z" if column.type.tz else "")


def _durations(column: Any) -> Any:
    """As pandas writes them: whole days, which may be negative, and then a time of day."""
    per_second = _PER_SECOND[column.type.unit]
    days, rest = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), 86_400 * per_second)
    times = pa.array(rest * (10**9 // per_second), pa.time64("ns"), mask=flags(column.is_null()))
    return _joined(pa.array(days), " days ", _whole_seconds(times, pa.time32("s")))


def _periods(column: Any) -> Any:
    """pandas stores a period as how many of them have passed since 1970."""
    frequency = json.loads(column.type.__arrow_ext_serialize__())["freq"].partition("-")[0]
    numbers = column.storage.fill_null(0).to_numpy()
    if frequency == "Q":
        texts = np.char.add(
            np.char.add((1970 + numbers // 4).astype(str), "Q"), (numbers % 4 + 1).astype(str)
        )
    elif frequency == "W":  # by its Monday; week 1 has 1 January 1970
        texts = (7 * numbers - 10).astype("datetime64[D]").astype(str)
    elif frequency in _PERIOD_UNITS:
        texts = numbers.astype(f"datetime64[{_PERIOD_UNITS[frequency]}]").astype(str)
    else:
        return column.storage
    return pa.array(texts, mask=flags(column.is_null()))


def _unwrapped(column: Any) -> Any:
    name = getattr(column.type, "extension_name", None)
    if name == "pandas.period":
        return _periods(column)
    if name == "arrow.uuid":
        return pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in column.storage.to_pylist()])
    if name is not None:
        return column.storage
    return column.dictionary.take(column.indices) if pa.types.is_dictionary(column.type) else column


def as_text(column: Any) -> Any:
    """Text, which is empty where a value is missing."""
    column = _unwrapped(column)
    if pa.types.is_timestamp(column.type):
        column = _timestamps(column)
    elif pa.types.is_duration(column.type):
        column = _durations(column)
    try:
        return column.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:  # lists, records, and bytes that are not text
        texts = ["" if value is None else str(value) for value in column.to_pylist()]
        return pa.array(texts, pa.large_string())


def as_cells(column: Any) -> Any:
    plain = _unwrapped(column)
    if pa.types.is_float16(plain.type):
        return plain.cast(pa.float32())
    return plain if is_numeric(plain.type) or is_vector(plain.type) else as_text(plain)


def flags(mask: Any) -> Array:
    """An Arrow array of truth values in NumPy, with False for null."""
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)
