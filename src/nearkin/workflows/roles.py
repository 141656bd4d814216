"""What each column of a user's table is for."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.files.cells import NumberReader, as_texts
from nearkin.files.table import Table
from nearkin.learn.auto.columns import Columns
from nearkin.learn.auto.features import CATEGORY, NUMBER, TEXT, infer_role

DATE, TARGET, IGNORED = "date", "target", "ignored"
ROW_NUMBER, ID, CONSTANT, UNCLEAR_DATE = "row number", "id", "constant", "unclear date"
FEATURE_ROLES = (NUMBER, DATE, CATEGORY, TEXT)
_REASONS = {
    ROW_NUMBER: "it numbers the rows; --keep uses it anyway",
    ID: "it is an id; --keep uses it anyway",
    UNCLEAR_DATE: "its dates could be day or month first; write them as 2024-12-31 to use them",
}
_INDEX_NAME = re.compile(
    r"|unnamed: ?\d+|__\w*index\w*__|index|level_0|row ?(?:names?|number)?|#|no\.?|序号", re.I
)
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid)$)|[a-z](?:Id|ID)$|编号")
_COUNTED_NAME = re.compile(r"year|age|day|week|month|hour|time|^x$", re.I)
_MIN_COUNTED_ROWS = 8


@dataclass(frozen=True)
class RoleOptions:
    """Columns by name or 1-based number."""

    ignore: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)


def numbers_rows(table: Table, position: int, values: Array) -> str | None:
    """ROW_NUMBER or ID, if that is what a column of numbers is."""
    name = table.names[position] if table.has_names else None
    if np.isnan(values).any() or (values != np.round(values)).any():
        return None
    steps = np.diff(values)
    is_long = len(values) >= _MIN_COUNTED_ROWS and not _COUNTED_NAME.search(name or "")
    is_suspect = name is not None and (_INDEX_NAME.fullmatch(name) or _ID_NAME.search(name))
    if is_long and max((steps == 1).mean(), (steps == -1).mean()) > 0.75:
        return ROW_NUMBER
    if not is_suspect and not (is_long and (position == 0 or np.ptp(values) == len(values) - 1)):
        return None
    distinct = len(np.unique(values))
    if is_suspect:
        if 4 * distinct < len(values):
            return None
        return ID if _ID_NAME.search(name or "") else ROW_NUMBER
    # Shuffled row numbers, or those that are left after some rows were deleted.
    is_dense = np.ptp(values) < 1.3 * len(values) or (
        len(values) > 50 and (steps > 0).all() and np.median(steps) <= 5
    )
    return ROW_NUMBER if distinct == len(values) and is_dense else None


def _text_role(name: str | None, texts: Array, is_kept: bool) -> str:
    known = [text for text in texts[:: len(texts) // 20_000 + 1] if text is not None]
    distinct, role = len(set(known)), TEXT if infer_role(texts) == TEXT else CATEGORY
    if distinct <= 1 and len(set(texts)) <= 1:
        return CONSTANT
    is_named = name is not None and (_INDEX_NAME.fullmatch(name) or _ID_NAME.search(name))
    is_unique = role != TEXT and len(known) >= _MIN_COUNTED_ROWS and distinct > 0.9 * len(known)
    return ID if not is_kept and (is_unique or (is_named and 4 * distinct > len(known))) else role


def _one_spelling(texts: Array) -> Array:
    """Male and male are one category. Single letters may be codes, and stay apart."""
    counts, usual = Counter(texts.tolist()), dict[str, str]()
    same = {
        text: usual.setdefault(text.casefold(), text)
        for text, _ in counts.most_common()
        if text and len(text) > 1
    }
    return (
        texts
        if len(usual) == len(same)
        else np.fromiter((same.get(text, text) for text in texts), object, len(texts))
    )


def _guess(reader: NumberReader, position: int, is_kept: bool) -> tuple[str, Array | None]:
    table = reader.table
    name = table.names[position] if table.has_names else None
    if reader.is_numeric(position) and not (
        name and _ID_NAME.search(name) and reader.share(position) < 1
    ):
        values = reader.read(
            position, f". If the column holds categories, add --categorical {position + 1}"
        )
        if np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
            return NUMBER if is_kept else CONSTANT, values
        return (None if is_kept else numbers_rows(table, position, values)) or NUMBER, values
    year_first, unclear = reader.date_shares(position)
    if year_first > 0.5:
        return DATE, reader.read_dates(position)
    texts = as_texts(table.columns[position])
    if unclear > 0.5 and not is_kept:
        return UNCLEAR_DATE, texts
    return _text_role(name, texts, is_kept), texts


@dataclass(frozen=True)
class Features:
    roles: list[str]  # of every column of the table
    positions: list[int]  # of those that are used
    columns: Columns
    notices: list[str]

    def with_role(self, role: str) -> list[int]:
        """Positions among the used columns."""
        return [
            index for index, position in enumerate(self.positions) if self.roles[position] == role
        ]


def _distinct_names(table: Table, positions: list[int]) -> list[str]:
    for position in positions:
        table.named(table.name(position))  # refuses a name that two columns have
    return [table.name(position) for position in positions]


def read_features(
    reader: NumberReader, options: RoleOptions, target: int | None = None
) -> Features:
    table = reader.table
    given: dict[int, str] = {} if target is None else {target: TARGET}
    for role, named in (
        (IGNORED, options.ignore),
        (CATEGORY, options.categorical),
        (TEXT, options.text),
    ):
        for position in table.find_all(named):
            known = given.setdefault(position, role)
            if known != role and (role, known) != (CATEGORY, TARGET):
                raise ValueError(
                    f"{table.name(position)!r} cannot be both {given[position]} and {role}"
                )
    kept, roles, values = table.find_all(options.keep), [], dict[int, Any]()
    for position, cells in enumerate(table.columns):
        if position in given:
            roles.append(given[position])
            values[position] = as_texts(cells) if given[position] in FEATURE_ROLES else None
        else:
            role, values[position] = _guess(reader, position, position in kept)
            roles.append(role)
    if ROW_NUMBER in roles and not set(roles) & set(FEATURE_ROLES) and target is not None:
        roles[roles.index(ROW_NUMBER)] = NUMBER  # a curve of y against x = 1, 2, 3, ...
    values = {
        p: _one_spelling(column) if roles[p] == CATEGORY else column for p, column in values.items()
    }
    positions = [position for position, role in enumerate(roles) if role in FEATURE_ROLES]
    if not positions:
        found = ", ".join(f"{table.name(p)} ({role})" for p, role in enumerate(roles[:12]))
        raise ValueError(
            f"{table.source} has no column to learn from: {found}. If it has more columns, "
            "give --sep, or for a workbook --sheet"
        )
    notices = [
        f"left out {table.name(p)!r}: {_REASONS[role]}"
        for p, role in enumerate(roles)
        if role in _REASONS
    ]
    columns = Columns(
        [values[position] for position in positions], _distinct_names(table, positions)
    )
    return Features(roles, positions, columns, notices)
