"""The column to predict, and whether it holds classes or amounts."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.files.cells import MISSING, NumberReader, as_strings, as_texts
from nearkin.files.table import Table

CLASSIFICATION, REGRESSION = "classification", "regression"
MAX_WHOLE_CLASSES = 20
MAX_CLASSES = 10_000


class Target(NamedTuple):
    task: str
    values: Array  # labels as typed, or numbers; None or NaN where there is none
    is_known: Array


def _likely_targets(table: Table) -> str:
    columns = ((table.name(index), as_strings(cells)) for index, cells in enumerate(table.columns))
    likely = [
        f"{name!r} ({count} values)"
        for name, cells in columns
        if 2 * cells.null_count < len(cells)
        and 2 <= (count := len(cells.drop_null().unique())) <= MAX_WHOLE_CLASSES
    ]
    return f" Likely columns: {', '.join(likely[:10])}." if likely else ""


def find_target(table: Table, column: str | None) -> int:
    if column is not None:
        return table.find(column)
    last = len(table.names) - 1
    if 2 * (empty := as_strings(table.columns[last]).null_count) > len(table):
        raise ValueError(
            f"{table.source}: the last column, {table.name(last)!r}, is empty in {empty} of "
            f"{len(table)} "
            f"rows. Choose the column to predict with --target.{_likely_targets(table)}"
        )
    return last


def _labels(table: Table, position: int, renames: dict[str, str], is_asked: bool) -> Array:
    texts = as_texts(table.columns[position], tuple(set(MISSING) - set(renames)))
    counts = Counter(texts.tolist())
    counts.pop(None, None)
    known = counts.total()
    if len(counts) > MAX_CLASSES or (not is_asked and known >= 20 and len(counts) > 0.8 * known):
        raise ValueError(
            f"{table.source}: {table.name(position)!r} has {len(counts):,} different values in "
            f"{known:,} rows, too many to be classes. Choose the column to predict with "
            f"--target.{_likely_targets(table)}"
        )
    spellings, final = dict[str, str](), {}
    for label, _ in counts.most_common():
        key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # 1.0 is the class 1
        usual = final[label] = spellings.setdefault(key.casefold(), label)
        if (
            usual != label
            and usual.casefold() == label.casefold()
            and not (label in renames and usual in renames)
        ):
            where = table.where(int(np.argmax(texts == label)), position)
            raise ValueError(
                f"{where}: the labels {label!r} and {usual!r} differ only in letter case; "
                "spell them alike"
            )
    if unknown := [label for label in renames if label not in counts]:
        raise ValueError(
            f"--labels names {unknown[0]!r}, but the classes are {', '.join(sorted(counts)[:30])}"
        )
    final = {label: renames.get(label, renames.get(usual, usual)) for label, usual in final.items()}
    if any(label != name for label, name in final.items()):
        texts = np.fromiter(map(final.get, texts), object, len(texts))
    return texts


def read_target(
    reader: NumberReader, position: int, task: str | None, renames: dict[str, str]
) -> Target:
    """Text, or at most 20 distinct whole numbers, means classes."""
    is_asked = task == CLASSIFICATION
    if task == REGRESSION or (task is None and _looks_numeric(reader, position)):
        numbers = reader.read(
            position, "" if task else ". If the column holds classes, add --task classification"
        )
        known = numbers[~np.isnan(numbers)]
        if task or (known != np.round(known)).any() or len(np.unique(known)) > MAX_WHOLE_CLASSES:
            if renames:
                raise ValueError(
                    "--labels names classes, but the target holds amounts; add --task "
                    "classification"
                )
            return Target(REGRESSION, numbers, ~np.isnan(numbers))
        labels = _labels(reader.table, position, renames, is_asked=True)
        return Target(
            CLASSIFICATION, labels, ~np.isnan(numbers) | np.isin(labels, [*renames.values()])
        )
    labels = _labels(reader.table, position, renames, is_asked)
    return Target(CLASSIFICATION, labels, np.not_equal(labels, np.array(None)))


def _looks_numeric(reader: NumberReader, position: int) -> bool:
    """A few words among numbers are mistakes. Many, as in the grades 1, 2, 3, X, are classes."""
    share = reader.share(position)
    if share > 0.9 or not reader.is_numeric(position):
        return share > 0.9
    distinct = as_strings(reader.table.columns[position]).drop_null().unique().to_pylist()
    return (
        len(distinct) > MAX_WHOLE_CLASSES
        or sum(bool(re.search(r"\d[.,]\d*[1-9]", text)) for text in distinct) > 2
    )


def natural_order(labels: list[str]) -> list[str]:
    """Sorted with 2 before 10."""

    def key(label: str) -> list[object]:
        pieces = re.split(r"(-?[0-9]{1,18})", label)
        return [int(piece) if index % 2 else piece.casefold() for index, piece in enumerate(pieces)]

    return sorted(sorted(labels), key=key)
