"""Finding a repeating id: a column that says which rows are of the same person or thing."""

import re

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, NUMBER, TEXT, VECTOR, Column, is_blank
from nearkin.columns.table import Table
from nearkin.workflows.ids import header_name, is_named_id, is_named_measure

_SUBJECT_NAME = re.compile(
    r"(?:subj(?:ect)?|patient|person|participant|individual|respondent|user|customer|household|"
    r"speaker|nr|pid)[\W_]?(?:id|no|nr|num|number|code)?",
    re.IGNORECASE,
)
_MIN_GROUPS, _MIN_NUMBERED_GROUPS = 10, 20
_MIN_REPEATED_SHARE = 0.1


def value_codes(values: Array) -> Array:
    """A number for each different value, and -1 where there is none."""
    coded = pa.array(values, from_pandas=True).dictionary_encode()
    return coded.indices.fill_null(-1).to_numpy().astype(np.int64)


def _is_panel(codes: Array, others: list[Array], is_number: bool) -> bool:
    """Whether each value's rows are together, and other columns describe it or its visits."""
    is_same = codes[1:] == codes[:-1]
    groups = int(codes.max()) + 1
    if (~is_same).sum() + 1 > 1.05 * groups or 2 * groups > len(codes):
        return False
    for values in others:
        changes = (other := value_codes(values))[1:] != other[:-1]
        # A band of a sorted measure is constant too, but its values never come back.
        comes_back = changes.sum() > other.max() + 1
        if comes_back and not changes[is_same].any():
            return True
        are_visits = (
            changes[is_same].all() and other.max() < 2 * np.bincount(codes[codes >= 0]).max()
        )
        if are_visits and not is_number:
            return True
    return False


def repeating_ids(table: Table, columns: dict[int, Column]) -> list[int]:
    """The positions of the ids that repeat, the one with the most values first."""
    plain = {p: one for p, one in columns.items() if one.meaning.kind not in (VECTOR, TEXT)}
    found = {}
    for position, (meaning, values, _) in plain.items():
        name, is_number = header_name(table, position) or "", meaning.kind == NUMBER
        if meaning.kind != CATEGORY and not (
            is_number and not (values[~is_blank(values)] % 1).any()
        ):
            continue
        codes = value_codes(values)
        sizes = np.bincount(codes[codes >= 0])
        if len(sizes) < _MIN_GROUPS or sizes[sizes > 1].sum() < _MIN_REPEATED_SHARE * len(codes):
            continue
        is_named = is_named_id(name) or _SUBJECT_NAME.fullmatch(name)
        may_be_id = not is_number or (
            len(sizes) >= _MIN_NUMBERED_GROUPS and not is_named_measure(name)
        )
        others = [one.values for p, one in plain.items() if p != position]
        if is_named or (may_be_id and _is_panel(codes, others, is_number)):
            found[position] = len(sizes)
    return sorted(found, key=lambda position: -found[position])
