"""Finding the rows that are equal."""

import numpy as np

from nearkin.arrays import Array, Matrix, is_sparse

_SAMPLED_ROWS = 256
_MIN_SAMPLED_COPIES = 16


def scrambled(bits: Array) -> Array:
    """Mix each uint64 in place. Saved indexes of records depend on exactly how."""
    bits ^= bits >> 29
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 32
    return bits


def row_hashes(points: Matrix) -> Array:
    """A number for each row that only its values decide, and that other rows seldom share."""
    factors = (
        np.random.default_rng(0).integers(2**63, size=points.shape[1], dtype=np.uint64) * 2 + 1
    )
    values = np.add(points.data if is_sparse(points) else points, 0.0, dtype=float)
    bits = scrambled(values.view(np.uint64))
    if is_sparse(points):
        bits = type(points)((bits, points.indices, points.indptr), points.shape)
    return bits @ factors


def equal_rows(points: Matrix, hashes: Array | None = None) -> tuple[Array, Array]:
    """An order that puts equal rows together, and where each run starts in it and the last ends."""
    hashes = row_hashes(points) if hashes is None else hashes
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(hashes)), np.arange(len(hashes) + 1)
    order = np.argsort(hashes, kind="stable")
    is_new = np.append(True, hashes[order][1:] != hashes[order][:-1])
    alike = np.flatnonzero(~is_new)
    is_new[alike] = np.ravel((points[order[alike]] != points[order[alike - 1]]).sum(axis=1)) > 0
    return order, np.append(np.flatnonzero(is_new), len(order))


def earlier_copies(rows: Array) -> Array | None:
    """For each row, how many rows before it are equal to it. None if a sample has few copies."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    factors = np.sin(np.arange(1, rows.shape[1] + 1), dtype=np.result_type(rows, np.float32))
    with np.errstate(all="ignore"):
        # Any function of the values will do, since rows are then compared.
        if len(sample) - len(np.unique(np.einsum("ij,j", sample, factors))) < _MIN_SAMPLED_COPIES:
            return None
        order, starts = equal_rows(rows, np.einsum("ij,j", rows, factors))
    copies = np.empty(len(rows), np.int64)
    copies[order] = np.arange(len(rows)) - np.repeat(starts[:-1], np.diff(starts))
    return copies
