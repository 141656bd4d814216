"""Filling blank cells from the rows that are most alike, and testing that on hidden cells.

Each column gets a self-tuning model of its own, since what makes rows alike in one says little
about another. Blanks often come together, so rows that lack the same inputs share a model that does
without those.
"""

import warnings
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.cells import Distinct
from nearkin.columns.meanings import BOOLEAN, CATEGORY, NUMBER, TEXT, Columns, Meaning, is_blank
from nearkin.columns.notes import counted
from nearkin.columns.retyping import number_cells
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Passed, as_arrow, passed_columns, passed_names
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.learn.auto.records import fit_features
from nearkin.search.equal_rows import row_hashes
from nearkin.workflows.records import Records, Result
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.wording import Show

_MIN_KNOWN = 5
_MAX_BLANKS_PER_VALUE, _ENOUGH_KNOWN = 10, 200
_MAX_TUNED = 4000
_MISSED_SHARE = 0.05  # of the known rows; fewer hidden ones are not worth putting back
_MAX_PATTERNS, _MIN_PATTERN_SHARE = 3, 0.1
_HIDDEN_SHARE, _MAX_HIDDEN = 0.2, 2000
_MAX_CLASSES = 10_000


def _patterns(gaps: Array) -> list[Array]:
    """Rows by the inputs that they lack: those of each common pattern, and then all the others."""
    kinds, counts = np.unique(row_hashes(gaps), return_inverse=True, return_counts=True)[1:]
    common = np.argsort(-counts, kind="stable")[:_MAX_PATTERNS]
    common = common[counts[common] >= _MIN_PATTERN_SHARE * len(gaps)]
    groups = [kinds == kind for kind in common] + [~np.isin(kinds, common)]
    return [np.flatnonzero(group) for group in groups if group.any()]


def _with_gaps(inputs: Columns, gaps: Array) -> Columns:
    """The rows, blank wherever those of ``gaps`` are, taken in turn."""
    for values, is_gap in zip(inputs, gaps[np.arange(len(inputs[0])) % len(gaps)].T, strict=True):
        values[is_gap] = None if values.dtype == object else np.nan
    return inputs


def _guesses(
    known: Columns, y: Array, asked: Columns, split: list[Array], seed: int
) -> tuple[Array, Array]:
    """For the asked rows; and for the hidden ones, as if they lacked what those do."""
    (hidden, seen), gaps = split, np.column_stack(list(map(is_blank, asked)))
    is_amount, is_used = y.dtype.kind == "f", gaps.mean(axis=0) < 0.5
    # Ids, and columns that are blank in all the known rows, say nothing.
    fitted = fit_features(known.take(seen[:_MAX_TUNED]))
    is_used &= [one.role != CATEGORY or bool(one.levels) for one in fitted]
    if not is_used.any():
        return np.full(len(gaps), _usual(y)), np.full(len(hidden), _usual(y[seen]))
    meanings = list(compress(known.meanings, is_used))
    known, asked = (Columns(compress(some, is_used), meanings) for some in (known, asked))
    model = (AutoKNNRegressor if is_amount else AutoKNNClassifier)(random_state=seed)

    def keep(rows: Array) -> None:
        own: dict[str, Any] = {
            "columns": known.take(rows),
            "y": y[rows],
            "rows": np.arange(len(rows)),
        }
        model.restore(replace(model.parts(), **own))

    # A sample is enough to tune on, if it has every class.
    firsts = seen[:0] if is_amount else seen[np.unique(y[seen], return_index=True)[1]]
    tuned = np.union1d(seen[:_MAX_TUNED], firsts)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # as for many classes
        model.fit(known.take(tuned), y[tuned])
        if len(tuned) < len(seen):
            keep(seen)
        tested = model.predict(_with_gaps(known.take(hidden), gaps[:, is_used]))
        if len(hidden) > _MISSED_SHARE * len(y):
            if is_amount or len(firsts) == len(set(y)):
                keep(np.arange(len(y)))
            else:  # a class that only hidden cells had
                model.fit(known, y)
    return model.predict(asked), tested


def _usual(y: Array) -> Any:
    return np.median(y) if y.dtype.kind == "f" else np.bincount(y).argmax()


def _error(guesses: Any, y: Array) -> float:
    return float((np.abs(guesses - y) if y.dtype.kind == "f" else guesses != y).mean())


def _filled(
    inputs: Columns, values: Array, is_amount: bool, seed: int
) -> tuple[Array, dict[str, Any]]:
    """Amounts or class codes for the blanks, which are NaN, and how well such are restored."""
    is_known = ~np.isnan(values)
    known, asked = inputs.take(is_known), inputs.take(~is_known)
    y = values[is_known] if is_amount else values[is_known].astype(np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(y))
    hidden, seen = split = np.split(shuffled, [min(int(_HIDDEN_SHARE * len(y)), _MAX_HIDDEN)])
    filled, error = np.empty(len(asked[0]), y.dtype), 0.0
    for rows in _patterns(np.column_stack(list(map(is_blank, asked)))):
        filled[rows], tested = _guesses(known, y, asked.take(rows), split, seed)
        error += _error(tested, y[hidden]) * len(rows) / len(filled)
    baseline = _error(_usual(y[seen]), y[hidden])
    return filled, {"hidden": len(hidden), "error": error, "baseline_error": baseline}


def _with_cells(column: Any, rows: Array, cells: Any) -> Any:
    if isinstance(column, np.ndarray):
        column = column.copy()
        column[rows] = cells
        return column
    places = np.arange(len(column))
    places[rows] = len(column) + np.arange(len(rows))
    return pa.concat_arrays([column, cells]).take(places)


def _obstacle(meaning: Meaning, values: Array, inputs: list[int]) -> str | None:
    known = values[~is_blank(values)]
    if meaning.kind not in (NUMBER, BOOLEAN, CATEGORY):
        return f"it holds {meaning.kind}{'s' * (meaning.kind != TEXT)}"
    if len(known) < _MIN_KNOWN:
        return f"it has fewer than {_MIN_KNOWN} values"
    if len(known) < min(_ENOUGH_KNOWN, (len(values) - len(known)) / _MAX_BLANKS_PER_VALUE):
        return f"its {len(known)} values are too few to speak for so many"
    if meaning.kind == CATEGORY and len(set(known)) > _MAX_CLASSES:
        return f"it has more than {_MAX_CLASSES:,} categories"
    return None if inputs else "there is no other column to go by"


def fill(path: Path, reading: ReadOptions, roles: RoleOptions, seed: int, show: Show) -> Result:
    records = Records.read(path, reading, roles)
    features, notices, reports = records.features, records.notices, []
    passed, meanings = passed_columns(records.whole), features.columns.meanings
    waiting = [index for index, values in enumerate(features.columns) if is_blank(values).any()]
    for done, index in enumerate(waiting):
        position, values, meaning = (
            features.positions[index],
            features.columns[index],
            meanings[index],
        )
        name, blanks = records.table.name(position), is_blank(values)
        inputs = [
            other for other, one in enumerate(meanings) if other != index and one.role != TEXT
        ]
        if obstacle := _obstacle(meaning, values, inputs):
            notices.append(f"left {counted(int(blanks.sum()), 'blank')} in {name!r}: {obstacle}")
            continue
        show(f"Filling {name}", done / len(waiting))
        column, is_amount = passed[position].values, meaning.kind == NUMBER
        column = column if isinstance(column, np.ndarray) else as_arrow(column)
        if is_amount:
            amounts, report = _filled(features.take(inputs).columns, values, True, seed)
            known = records.numbers[~blanks], values[~blanks]
            cells = number_cells(column, *known, amounts, meaning.decimal)
        else:
            codes, donors = _classes(values, blanks, records.reader.distinct(position))
            chosen, report = _filled(features.take(inputs).columns, codes, False, seed)
            cells = column.take(records.numbers[donors[chosen]])
        filled = _with_cells(column, records.numbers[blanks], cells)
        passed[position] = Passed(filled, passed[position].has_types)
        reports.append(
            {"column": name, "is_number": is_amount, "filled": int(blanks.sum()), **report}
        )
    rows = passed_names(records.whole, []), [list(passed)]
    return Result(rows, {**records.summary(), "filled": reports}, notices)


def _classes(values: Array, blanks: Array, typed: Distinct) -> tuple[Array, Array]:
    """Each row's class, or NaN, and for each class a row with its commonest spelling."""
    known = np.flatnonzero(~blanks)
    known = known[np.argsort(-typed.counts[typed.codes[known]], kind="stable")]
    numbers = {value: number for number, value in enumerate(sorted(set(values[known].tolist())))}
    codes = np.full(len(values), np.nan)
    codes[known] = list(map(numbers.__getitem__, values[known].tolist()))
    return codes, known[np.unique(codes[known], return_index=True)[1]]
