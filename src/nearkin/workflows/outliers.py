"""How odd each row is: how far it is from its nearest rows, beside how far that usually is."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.columns.meanings import CATEGORY, NUMBER, is_blank
from nearkin.columns.notes import counted
from nearkin.columns.showing import shown
from nearkin.files.options import ReadOptions
from nearkin.learn.auto.records import RecordEncoder
from nearkin.search.threads import blocks
from nearkin.workflows.records import Records, Result, like_rows, sketch_notices
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.wording import Show

_NEIGHBORS = 10
_VALUES_AT_ONCE = 1 << 20
_MAX_CAUSES, _MIN_CAUSE = 3, 0.15  # of the excess
_MIN_EXPLAINED = 1.25  # a lower score needs no explaining
_SHOWN = 10


def _squares(points: Matrix, owners: Array, blanks: Array, near: Array) -> Array:
    """For each row and column, the mean square of its differences from its neighbours."""
    count, width = blanks.shape
    adding = sparse.csr_array(
        (np.ones(len(owners)), (np.arange(len(owners)), owners)), (len(owners), width)
    )
    sums, known = np.zeros((2, count, width))
    for block in blocks(count, _VALUES_AT_ONCE * count // max(points.size, 1)):
        own = points[block]
        for others in near[block].T:
            squares, is_known = (
                (own - points[others]) ** 2 @ adding,
                ~(blanks[block] | blanks[others]),
            )
            sums[block] += (squares.toarray() if is_sparse(squares) else squares) * is_known
            known[block] += is_known
    # A blank is as unremarkable as its column usually is.
    usual = sums.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    means = np.divide(sums, known, out=np.full_like(sums, np.nan), where=known > 0)
    typical = [np.median(one[~np.isnan(one)]) if not np.isnan(one).all() else 0 for one in means.T]
    return np.where(known > 0, means, np.minimum(typical, usual))


def _causes(squares: Array, scores: Array) -> Array:
    """For each row, up to three columns that account for its excess, and -1 for fewer."""
    excess = np.maximum(squares - np.median(squares, axis=0), 0)
    causes = np.argsort(-excess, axis=1, kind="stable")[:, :_MAX_CAUSES]
    sizes = np.take_along_axis(excess, causes, axis=1)
    is_cause = sizes >= _MIN_CAUSE * excess.sum(axis=1, keepdims=True)
    is_cause[:, 0] = sizes[:, 0] > 0
    return np.where(is_cause & (scores >= _MIN_EXPLAINED)[:, None], causes, -1)


def _described(records: Records, column: int, row: int, near: Array) -> dict[str, Any]:
    """A row's value beside what its neighbours have."""
    columns, position = records.features.columns, records.features.positions[column]
    values, meaning = columns[column], columns.meanings[column]
    theirs, usual = values[near][~is_blank(values[near])], None
    if meaning.role == NUMBER and len(theirs):
        usual = shown(float(np.quantile(theirs, 0.5, method="lower")), meaning.kind)
    elif meaning.role == CATEGORY and len(theirs):
        usual = Counter(theirs).most_common(1)[0][0]
    value = shown(values[row], meaning.kind)
    return {"column": records.table.name(position), "value": value, "neighbors": usual}


def outliers(
    path: Path, reading: ReadOptions, roles: RoleOptions, k: int | None, scale: str, show: Show
) -> Result:
    records = Records.read(path, reading, roles)
    columns, count = records.features.columns, len(records.table)
    if (k or 2) >= count:
        raise ValueError(
            f"{records.table.source} has too few rows to give each {k or 2} neighbours"
        )
    k = k or min(_NEIGHBORS, count // 2)
    show("Encoding")
    encoder = RecordEncoder.fit(columns, scale)
    points, owners = encoder.points(columns), encoder.owners()
    blanks = np.column_stack(list(map(is_blank, columns)))
    near = like_rows(points, owners, blanks, k, show)
    show("Scoring")
    squares = _squares(points, owners, blanks, near)
    distances = np.sqrt(squares.sum(axis=1))
    # Where most rows have copies, the median would make any other row look wildly odd.
    scores = distances / (max(np.median(distances), distances.mean() / 2) or 1)
    causes = _causes(squares, scores)
    kinds, which = np.unique(causes, axis=0, return_inverse=True)
    names = columns.names or []
    words = pa.array(
        [", ".join(names[c] for c in kind if c >= 0) or None for kind in kinds], pa.string()
    )
    oddest = [
        {
            "row": int(records.numbers[row]),
            "label": records.label(row),
            "score": float(scores[row]),
            "causes": [_described(records, c, row, near[row]) for c in causes[row] if c >= 0],
        }
        for row in np.argsort(-scores, kind="stable")[:_SHOWN]
        if scores[row] >= _MIN_EXPLAINED
    ]
    added = {
        "outlier_score": pa.array(scores.round(3)),
        "outlier_columns": words.take(which.ravel()),
    }
    summary = {**records.summary(), "k": k, "scale": scale, "oddest": oddest}
    notices = [*records.notices, *sketch_notices(encoder)]
    if blanks.any():
        notices.append(f"{counted(int(blanks.sum()), 'blank cell')} made no row more or less odd")
    return Result(records.with_added(added), summary, notices)
