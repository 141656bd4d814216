"""Telling the columns that only name or number the rows, by their content and their names."""

import re
from collections import Counter

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table

ROW_NUMBER, ID = "row number", "id"

_INDEX_NAME = re.compile(
    r"|unnamed: ?\d+|__\w*index\w*__|index|level_0|row ?(?:names?|number)?|#|no\.?|序号", re.I
)
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_])|[a-z](?:Id|ID)$|编号")
_CODE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:code|key|no|nr|num|number|phone|ssn|sku|serial)\W*$)")
_MEASURE_NAME = re.compile(
    r"year|age|day|week|month|hour|time|price|cost|amount|income|salary|revenue|population|^x$",
    re.I,
)
_MIN_COUNTED_ROWS = 8
_MIN_CODE = 100_000
_YEARS = (1000, 2200)


def header_name(table: Table, position: int) -> str | None:
    return table.names[position] if table.has_names else None


def is_named_id(name: str | None) -> bool:
    return name is not None and bool(_ID_NAME.search(name))


def is_named_measure(name: str | None) -> bool:
    return name is not None and bool(_MEASURE_NAME.search(name))


def _is_named_index(name: str | None) -> bool:
    return name is not None and bool(_INDEX_NAME.fullmatch(name))


def _numbers_the_rows(values: Array, is_first: bool) -> bool:
    """Whether different whole numbers count the rows. A first column may have gaps."""
    low, count, steps = values.min(), len(values), np.diff(values)
    is_dense = np.ptp(values) < 1.3 * count
    if low in (0, 1) and np.ptp(values) == count - 1 and (abs(steps) == 1).all():
        return True
    if _YEARS[0] < low and values.max() < _YEARS[1] and low != 1001:
        return False
    is_rising = count > 50 and (steps > 0).all() and np.median(steps) <= 5
    return is_first and bool(is_dense or is_rising)


def _looks_like_codes(reader: NumberReader, position: int, values: Array) -> bool:
    """Long numbers that are not round, where a name or their place beside small ones says so."""
    table = reader.table
    if (values >= _MIN_CODE).mean() < 0.9 or (values % 10 == 0).mean() > 0.4:
        return False
    digits = np.bincount(np.log10(np.maximum(values, 1)).astype(int) + 1)
    has_one_length = digits.max() >= 0.95 * len(values)
    if table.has_names and (position > 0 or not has_one_length):
        return False
    if position > 0 and not (has_one_length and digits.argmax() >= 7):
        return False
    others = (reader.plain(other) for other in range(len(table.names)) if other != position)
    sizes = [np.nanmax(np.abs(one), initial=0) for one in others if one is not None]
    return bool(sizes) and max(sizes) < _MIN_CODE / 10


def number_id(reader: NumberReader, position: int, values: Array) -> str | None:
    """ROW_NUMBER or ID, if that is what a column of numbers is."""
    name, known = header_name(reader.table, position), values[~np.isnan(values)]
    if len(known) < 0.9 * len(values) or (known % 1).any() or reader.unit(position):
        return None
    share = len(np.unique(known)) / len(known)  # that are different
    if _is_named_index(name) and share == 1:
        return ROW_NUMBER
    if (_is_named_index(name) or is_named_id(name)) and share >= 0.25:
        return ID
    if len(known) < _MIN_COUNTED_ROWS or is_named_measure(name):
        return None
    if share == 1 and _numbers_the_rows(known, is_first=position == 0):
        return ROW_NUMBER
    is_named_code = _CODE_NAME.search(name or "") and np.median(known) >= 1000
    return (
        ID
        if share > 0.85 and (is_named_code or _looks_like_codes(reader, position, known))
        else None
    )


def is_text_id(name: str | None, texts: Array, is_free_text: bool) -> bool:
    """Whether a column's texts are mostly different in each row, and are no sentences."""
    counts = Counter(texts.tolist())
    counts.pop(None, None)
    known, alone = counts.total(), sum(count == 1 for count in counts.values())
    if (_is_named_index(name) or is_named_id(name)) and 4 * len(counts) > known:
        return True
    return (
        not is_free_text
        and known >= _MIN_COUNTED_ROWS
        and alone > (0.6 if known >= 50 else 0.8) * known
    )
