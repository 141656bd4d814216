"""Grouping the rows that are the same but for slips."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.arrays import NO_FLOATS, NO_INT64, Array
from nearkin.columns.meanings import UNCLEAR_DATE, Column, Columns
from nearkin.columns.table import Table
from nearkin.columns.typed import as_text
from nearkin.files.options import ReadOptions
from nearkin.learn.auto.records import RecordEncoder
from nearkin.search.equal_rows import equal_rows
from nearkin.search.threads import blocks
from nearkin.workflows import slips
from nearkin.workflows.ids import ID, header_name, is_named_id
from nearkin.workflows.records import Records, Result, like_rows
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.structure import cell_hashes
from nearkin.workflows.wording import Show

_CANDIDATES = 8
_PAIRS_AT_ONCE = 1 << 21
_SERIAL = re.compile(r"\D{0,8}\d[\d\W]*\w?|[\da-f-]{12,}", re.I)
_MAX_THRESHOLD = 0.9  # below one plainly different value
_NEAR, _FAR = 0.65, 1.0  # chance likenesses are counted up to each, and scaled down from there
_MIN_GROWTH, _MAX_GROWTH = 2.0, 6.0
_CHANCE_SHARES = 0.35, 0.55  # of the rows joined; the higher is for names that all look alike
_MANY = 20
_SHOWN = 5


class Pairs(NamedTuple):
    """Each pair once, nearest first."""

    rows: Array
    others: Array
    distances: Array


def _is_name(table: Table, position: int, role: str, column: Column) -> bool:
    """Names differ in nearly every row as ids do, but a copy has the same name and a new id."""
    if column.meaning.kind == UNCLEAR_DATE:
        return True
    if role != ID or column.values.dtype != object or is_named_id(header_name(table, position)):
        return False
    known = list(filter(None, column.values))
    return len(set(known)) < len(known) or not all(map(_SERIAL.fullmatch, known[:1000]))


def _points(columns: Columns, compared: list[slips.Values], rows: Array) -> tuple[Array, Array]:
    """Points at which rows with few slips lie close, and each coordinate's column.

    All the texts share one sketch, which belongs to a last column that is never blank.
    """
    texts = [one for one in compared if isinstance(one, slips.Texts)]
    places = [index for index, one in enumerate(compared) if not isinstance(one, slips.Texts)]
    points, owners = np.empty((len(rows), 0), np.float32), np.empty(0, np.intp)
    if places:
        numbers = Columns((columns[i][rows] for i in places), [columns.meanings[i] for i in places])
        encoder = RecordEncoder.fit(numbers, "quantile")
        # Ranks vary a third as much as a text's unit vector does.
        points = (3 * encoder.points(numbers)).astype(np.float32)
        owners = np.array(places)[encoder.owners()]
    if not texts:
        return points, owners
    width = 64 if len(compared) > 3 else 128
    sketch = np.zeros((len(rows), width), np.float32)
    for salt, one in enumerate(texts):
        sketch += one.sketch(salt, width)[one.codes[rows]]
    return np.hstack([points, sketch]), np.append(owners, np.full(width, len(compared)))


def _pairs(columns: Columns, compared: list[slips.Values], rows: Array, show: Show) -> Pairs:
    """The likeliest pairs among these rows, by their places in ``rows``."""
    if len(rows) < 2:
        return Pairs(NO_INT64, NO_INT64, NO_FLOATS)
    blanks = [(one.codes[rows] < 0) & (not isinstance(one, slips.Texts)) for one in compared]
    is_blank = np.column_stack([*blanks, np.zeros(len(rows), bool)])
    k = min(_CANDIDATES, len(rows) - 1)
    near = like_rows(*_points(columns, compared, rows), is_blank, k, show)
    own = np.arange(len(rows))[:, None]
    keys = np.sort(np.minimum(own, near) * len(rows) + np.maximum(own, near), axis=None)
    ones, others = np.divmod(keys[np.append(True, keys[1:] != keys[:-1])], len(rows))
    distances = np.empty(len(ones))
    for block in blocks(len(ones), _PAIRS_AT_ONCE):
        show("Comparing", block.start / len(ones))
        distances[block] = slips.distances(compared, rows[ones[block]], rows[others[block]])
    order = np.argsort(distances, kind="stable")
    return Pairs(ones[order], others[order], distances[order])


def chosen_threshold(pairs: Pairs, count: int) -> float:
    """The largest at which most of the rows joined are too alike for chance.

    Unrelated rows have a neighbour within d with a chance that falls as a power of d. The power is
    taken from the rows whose nearest is too far for a slip or two.
    """
    nearest = np.full(count, np.inf)
    for rows in pairs[:2]:
        np.minimum.at(nearest, rows, pairs.distances)
    nearest.sort()
    cuts = np.append(np.unique(nearest[nearest < _MAX_THRESHOLD]), _MAX_THRESHOLD)
    joined, (near, far) = nearest.searchsorted(cuts, "right"), nearest.searchsorted([_NEAR, _FAR])
    between = nearest.searchsorted((_NEAR * _FAR) ** 0.5)
    growth = np.log((far - between + 1) / (between - near + 1)) / np.log((_FAR / _NEAR) ** 0.5)
    growth = np.clip(growth, _MIN_GROWTH, _MAX_GROWTH)
    by_chance = (far - near) * cuts**growth / (_FAR**growth - _NEAR**growth)
    least = (by_chance / np.maximum(joined, 1))[joined >= _MANY].min(initial=np.inf)
    share = max(_CHANCE_SHARES[0], 1.1 * least if least < _CHANCE_SHARES[1] else 0)
    return float(cuts[by_chance <= share * joined].max(initial=0))


def _leaders(pairs: Pairs, threshold: float, blanks: Array, copies: Array) -> Array:
    """Each row's leader, which is within the threshold of it; so a group cannot chain."""
    is_linked = pairs.distances <= threshold
    starts = np.concatenate([pairs.rows[is_linked], pairs.others[is_linked]])
    ends = np.concatenate([pairs.others[is_linked], pairs.rows[is_linked]])[starts.argsort()]
    links = np.bincount(starts, minlength=len(blanks))
    offsets, leaders = np.append(0, np.cumsum(links)), np.full(len(blanks), -1)
    order = np.lexsort((-copies, -links, blanks))
    for row in order[links[order] > 0].tolist():
        if leaders[row] < 0:
            members = ends[offsets[row] : offsets[row + 1]]
            leaders[members[leaders[members] < 0]] = leaders[row] = row
    return np.where(leaders < 0, np.arange(len(leaders)), leaders)


def _example(records: Records, one: int, other: int, distance: float) -> dict[str, Any]:
    table = records.table
    cells = {
        table.name(p): [as_text(table.columns[p].take([row]))[0].as_py() for row in (one, other)]
        for p in records.features.positions
    }
    return {
        "rows": records.numbers[[one, other]].tolist(),
        "label": f"{table.line_word}s {table.lines[one]} and {table.lines[other]}",
        "distance": distance,
        "differences": {name: both for name, both in cells.items() if both[0] != both[1]},
    }


def duplicates(
    path: Path, reading: ReadOptions, roles: RoleOptions, threshold: float | None, show: Show
) -> Result:
    if threshold is not None and not 0 <= threshold < np.inf:
        raise ValueError(f"--threshold must be 0 or more, not {threshold:g}")
    records = Records.read(path, reading, roles, _is_name)
    columns, notices = records.features.columns, records.notices
    show("Encoding")
    compared = list(map(slips.comparer, columns.meanings, columns, strict=True))
    codes = np.column_stack([one.codes for one in compared])
    order, starts = equal_rows(codes)
    by_first = np.argsort(order[starts[:-1]])
    rows, copies = order[starts[:-1]][by_first], np.diff(starts)[by_first]
    kinds = np.empty(len(codes), np.int64)
    kinds[order] = np.repeat(np.argsort(by_first), np.diff(starts))
    pairs = _pairs(columns, compared, rows, show)
    cut = chosen_threshold(pairs, len(rows)) if threshold is None else threshold
    leaders = _leaders(pairs, cut, (codes[rows] < 0).sum(axis=1), copies)[kinds]
    is_grouped = (np.bincount(leaders)[leaders] > 1) & (codes >= 0).any(axis=1)
    _, firsts, members = np.unique(leaders[is_grouped], return_index=True, return_inverse=True)
    groups = np.zeros(len(codes), np.int64)
    groups[is_grouped] = np.argsort(np.argsort(firsts))[members] + 1
    same = len(codes) - len(rows)
    by_chance = len(codes) - len(np.unique(cell_hashes(codes.T / 1, np.random.default_rng(0))))
    # Shuffling one column says nothing about chance.
    if same and by_chance > same / 4 and (len(compared) > 1 or 2 * same > len(codes)):
        notices.append(
            f"these columns have so few values that about {by_chance:,} rows would repeat another "
            "by chance; equal rows need not be copies"
        )
    edge = int(pairs.distances.searchsorted(cut, "right"))
    sides = {
        "joined": range(max(edge - _SHOWN, 0), edge),
        "apart": range(edge, len(pairs.rows))[:_SHOWN],
    }
    examples = {
        side: [
            _example(records, rows[pairs.rows[i]], rows[pairs.others[i]], float(pairs.distances[i]))
            for i in places
        ]
        for side, places in sides.items()
    }
    summary = records.summary() | {
        "threshold": cut,
        "is_threshold_chosen": threshold is None,
        "groups": len(firsts),
        "grouped_rows": int(is_grouped.sum()),
        "same_rows": same,
    }
    added = {"duplicate_group": pa.array(groups, mask=~is_grouped)}
    return Result(records.with_added(added), summary | examples, notices)
