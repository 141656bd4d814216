"""Filling blank cells from the rows that are most alike, and testing that on hidden cells.

Each column gets a self-tuning model of its own, since what makes rows alike in one says little
about another.
"""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.cells import Distinct
from nearkin.columns.meanings import BOOLEAN, CATEGORY, NUMBER, TEXT, Columns, Meaning, is_blank
from nearkin.columns.notes import counted
from nearkin.columns.typed import is_numeric
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Passed, as_arrow, passed_columns, passed_names
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.workflows.records import Records, Result
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.slips import decimals_of
from nearkin.workflows.wording import Show

_MIN_KNOWN = 5
_HIDDEN_SHARE, _MAX_HIDDEN = 0.2, 2000
_MAX_CLASSES = 10_000
_DIGITS = re.compile(r"[-+−]?[.,]?\d(?:[\d.,'\s]*\d)?")


def _filled(
    inputs: Columns, values: Array, is_amount: bool, seed: int
) -> tuple[Array, dict[str, Any]]:
    """Amounts or class codes for the blanks, which are NaN, and how well such are restored."""
    known = np.flatnonzero(~np.isnan(values))
    y = values[known] if is_amount else values[known].astype(np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(known))
    hidden, seen = np.split(shuffled, [min(int(_HIDDEN_SHARE * len(known)), _MAX_HIDDEN)])
    model = (AutoKNNRegressor if is_amount else AutoKNNClassifier)(random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # as for many classes
        guesses = model.fit(inputs.take(known[seen]), y[seen]).predict(inputs.take(known[hidden]))
    if is_amount:
        errors = [np.abs(guess - y[hidden]).mean() for guess in (guesses, np.median(y[seen]))]
    else:
        errors = [(guess != y[hidden]).mean() for guess in (guesses, np.bincount(y[seen]).argmax())]
    # Refitting is the safe way to meet a class that only the hidden cells had.
    if is_amount or len(set(y[seen])) == len(set(y)):
        model.restore(
            replace(model.parts(), columns=inputs.take(known), y=y, rows=np.arange(len(y)))
        )
    else:
        model.fit(inputs.take(known), y)
    report = {"hidden": len(hidden), "error": float(errors[0]), "baseline_error": float(errors[1])}
    return model.predict(inputs.take(np.isnan(values))), report


def _number_cells(column: Any, amounts: Array, known: Array, example: int, meaning: Meaning) -> Any:
    """Numbers written as the column's others are: their decimals, decimal mark and unit."""
    decimals = int(np.quantile(decimals_of(known), 0.9, method="higher"))
    amounts = amounts.round(places := max(decimals, 0)) + 0.0
    if isinstance(column, np.ndarray):
        return amounts.tolist()
    if is_numeric(column.type):
        return pa.array(amounts).cast(column.type, safe=False)
    before, _, after = _DIGITS.sub("\0", str(column[example].as_py()).strip(), 1).partition("\0")
    before, after = (before, after) if meaning.unit else ("", "")
    texts = (f"{amount:.{places}f}".replace(".", meaning.decimal or ".") for amount in amounts)
    return pa.array([f"{before}{text}{after}" for text in texts], column.type)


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
            example = records.numbers[np.nanargmax(values)]
            cells = _number_cells(column, amounts, values[~blanks], example, meaning)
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
