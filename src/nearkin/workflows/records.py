"""What the jobs without a target share: reading a table, finding like rows, adding columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array, Matrix
from nearkin.columns.meanings import Column
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Piece, passed_columns, passed_names
from nearkin.files.reading import data_rows, read_whole
from nearkin.learn.auto.records import MAX_EXACT_WORDS_ROWS, SKETCH_WIDTH, RecordEncoder
from nearkin.search.collectors import without_own
from nearkin.search.equal_rows import row_hashes
from nearkin.search.index import Index
from nearkin.search.threads import blocks
from nearkin.workflows.datasets import describe_columns
from nearkin.workflows.ids import ID
from nearkin.workflows.roles import Features, RoleOptions, read_features
from nearkin.workflows.wording import Show, advised

_QUERIES_AT_ONCE = 50_000
_MAX_PATTERNS = 24


class Result(NamedTuple):
    rows: tuple[list[Any], list[Piece]]  # names and cells
    summary: dict[str, Any]
    notices: list[str]


@dataclass(frozen=True)
class Records:
    whole: Table  # with the empty rows and totals, which pass through
    table: Table
    numbers: Array  # of the table's rows in the whole
    reader: NumberReader
    features: Features

    @classmethod
    def read(
        cls,
        path: Path,
        reading: ReadOptions,
        roles: RoleOptions,
        spared: Callable[[Table, int, str, Column], bool] | None = None,
    ) -> Records:
        table, numbers = data_rows(whole := read_whole(path, reading))
        reader = NumberReader(table, reading.decimal)
        features = read_features(reader, roles, reading.day_first, spared=spared)
        return cls(whole, table, numbers, reader, features)

    @property
    def notices(self) -> list[str]:
        return [*map(advised, self.table.notices), *self.features.notices]

    def summary(self) -> dict[str, Any]:
        columns = describe_columns(self.table, self.features)
        return {"rows": len(self.table), "header": self.table.has_names, "columns": columns}

    def label(self, row: int) -> str:
        """Where a row is in the file and, if a column names the rows, its name."""
        place = f"{self.table.line_word} {self.table.lines[row]}"
        if ID not in self.features.roles:
            return place
        return f"{place} ({self.table.columns[self.features.roles.index(ID)][row].as_py()})"

    def with_added(self, added: dict[str, Any]) -> tuple[list[Any], list[Piece]]:
        """Every row of the file, with Arrow columns that have a value for each row of data."""
        places = np.full(len(self.whole), -1)
        places[self.numbers] = np.arange(len(self.numbers))
        spread = [column.take(pa.array(places, mask=places < 0)) for column in added.values()]
        return passed_names(self.whole, list(added)), [[*passed_columns(self.whole), *spread]]


def _patterns(blanks: Array) -> Iterator[tuple[Array, Array]]:
    """Rows by which of their columns are blank. Those of rare patterns count as having none."""
    hashes = row_hashes(np.packbits(blanks, axis=1))
    _, firsts, kinds, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_left = np.ones(len(blanks), bool)
    for kind in np.argsort(-counts, kind="stable")[:_MAX_PATTERNS]:
        if (pattern := blanks[firsts[kind]]).any() and not pattern.all():
            is_left[rows := np.flatnonzero(kinds == kind)] = False
            yield rows, pattern
    yield np.flatnonzero(is_left), np.zeros(blanks.shape[1], bool)


def like_rows(points: Matrix, owners: Array, blanks: Array, k: int, show: Show) -> Array:
    """Each row's k nearest others, going by the columns that it has.

    ``owners`` has each coordinate's column, and ``blanks`` is shaped (rows, columns).
    """
    found, done = np.empty((len(blanks), k), np.int64), 0
    for rows, pattern in _patterns(blanks):
        if not len(rows):
            continue
        is_known = ~pattern[owners]
        known = points if is_known.all() or not is_known.any() else points[:, is_known]
        index = Index(known)
        for block in blocks(len(rows), _QUERIES_AT_ONCE):
            show("Finding like rows", done / len(found))
            near = index.query(known[some := rows[block]], k + 1)[1]
            found[some], done = without_own(near, some, near)[0], done + len(some)
    return found


def sketch_notices(encoder: RecordEncoder) -> list[str]:
    notice = (
        f"in a table of more than {MAX_EXACT_WORDS_ROWS:,} rows, each row's words are folded into "
        f"{SKETCH_WIDTH} numbers, which blurs faint likenesses"
    )
    return [notice] * encoder.is_sketched
