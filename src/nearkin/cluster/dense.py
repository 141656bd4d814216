"""Dense rows, as k-means works on them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin.kernels import clusters
from nearkin.kernels.assign import FAR, LANES, STRIP, Bounds, Centres, Changes, Points
from nearkin.kernels.assign_narrow import assign_narrow
from nearkin.kernels.assign_wide import assign_wide
from nearkin.kernels.clusters import SEEDING_BLOCK, Seeding
from nearkin.search import metrics, rulers, threads
from nearkin.search.checks import Array

_LEAST_WIDE, _LEAST_WIDE_VALUES = 48, 3000
_MOST_PRUNED_WIDTH, _LEAST_CENTRES_PER_COLUMN = 12, 8
_MOST_BOUND_BYTES = 1 << 30
_CYCLES_PER_CALL = 200_000_000
_ABSENT = 1e17  # a coordinate for the empty slots of a strip, far from every scaled point
_INFLATION = 1 + 2.0**-20


def _with_absent(rows: Array, count: int) -> Array:
    padded = np.zeros((count, rows.shape[1]), np.float32)
    padded[: len(rows)], padded[len(rows) :, 0] = rows, _ABSENT
    return padded


def _strips(rows: Array) -> Array:
    padded = _with_absent(rows, -(-len(rows) // STRIP) * STRIP)
    return np.ascontiguousarray(padded.reshape(-1, STRIP, rows.shape[1]).transpose(0, 2, 1))


class DenseRows:
    def __init__(self, rows: Array, n_jobs: int | None, also: Array | None = None) -> None:
        """``also`` holds any centres that may lie outside the rows' own range."""
        self.rows, self.n_jobs, (self.count, self.width) = rows, n_jobs, rows.shape
        sample = rows[:: self.count // 64 + 1].astype(np.float64)
        self._centre = (sample / len(sample)).sum(axis=0)
        reach = max(np.abs(part).max() for part in (sample, sample if also is None else also))
        self._encode(float(np.ldexp(1.0, np.clip(-np.frexp(reach)[1], -1000, 1000))))
        if not self.points.errors.max() < 1:  # some row is far beyond the sample
            self._encode(float(np.ldexp(1.0, -np.frexp(max(reach, rows.max(), -rows.min()))[1])))
        self.ruler = rulers.make_ruler(
            metrics.resolve("euclidean", {}, self.width), rows, rulers.as_rows(rows)
        )

    def _encode(self, scale: float) -> None:
        unit = LANES * (1 + (self.width >= _LEAST_WIDE))
        padded = -(-self.width // unit) * unit
        values, errors = (
            np.zeros((self.count, padded), np.float32),
            np.empty(self.count, np.float32),
        )

        def fill(block: slice) -> None:
            clusters.centre_rows(
                self.rows[block], self._centre, scale, values[block], errors[block]
            )

        self.each(fill, self.width + 30, most=1 << 15)
        self.scale, self.points = (
            scale,
            Points(values, errors, self.width, padded, (self.width + 32) * 2.0**-23),
        )

    def each(
        self,
        function: Callable[[slice], Array | None],
        cycles: float,
        most: int = 1 << 20,
        count: int = 0,
    ) -> list[Array]:
        """Run ``function`` on blocks of the rows, at this cost per row."""
        count = count or self.count
        workers = threads.thread_count(self.n_jobs, count * cycles)
        blocks = threads.shares(count, workers, min(most, int(_CYCLES_PER_CALL / cycles)))
        return threads.map_threads(function, blocks, workers)  # type: ignore[arg-type]

    def scaled(self, centres: Array) -> Array:
        values = np.zeros((len(centres), self.points.padded), np.float32)
        values[:, : self.width] = (centres - self._centre) * self.scale
        return values

    def take(self, rows: Array) -> Array:
        return self.rows[rows].astype(np.float64)

    def squares_to_own(self, labels: Array, centres: Array) -> Array:
        squares = np.empty(self.count)
        self.each(
            lambda b: clusters.squares_to_own(self.rows[b], labels[b], centres, squares[b]),
            self.width + 4,
        )
        return squares

    def variance(self) -> float:
        """The mean of the columns' variances."""
        everyone = np.zeros(self.count, np.int32)
        sums = self.sums(1, np.ones(self.count))
        sums.move(np.arange(self.count, dtype=np.int32), everyone - 1, everyone)
        return float(
            self.squares_to_own(everyone, sums.totals()[0] / self.count).mean() / self.width
        )

    def sums(self, count: int, weights: Array) -> "DenseSums":
        return DenseSums(self, count, weights)

    def assignment(self, centres: Array) -> "BoundedAssignment":
        return BoundedAssignment(self, centres)

    def potential(self, weights: Array, first: int) -> "DensePotential":
        return DensePotential(self, weights, first)


class DenseSums:
    """Each cluster's weighted sum of rows, kept up to date as rows move."""

    def __init__(self, data: DenseRows, count: int, weights: Array) -> None:
        self._data, self._weights = data, weights
        self._sums, self._lost = np.zeros((2, count, data.width + 1))
        self._members = np.zeros(count, np.int64)

    def move(self, rows: Array, old: Array, new: Array) -> None:
        data, count = self._data, len(self._members)
        # Each cluster belongs to one thread, which adds its rows in order.
        workers = min(threads.thread_count(data.n_jobs, len(rows) * (data.width - 8)), count)
        for block in threads.blocks(len(rows), _CYCLES_PER_CALL // (4 * data.width + 40)):
            move = partial(
                clusters.move_rows, data.rows, self._weights, rows[block], old[block], new[block]
            )
            owners = [
                (np.arange(count) % workers == worker).view(np.uint8) for worker in range(workers)
            ]
            threads.run(
                [partial(move, mine, self._sums, self._lost, self._members) for mine in owners],
                workers,
            )
        self._sums[self._members == 0] = self._lost[self._members == 0] = 0

    def totals(self) -> tuple[Array, Array]:
        totals = self._sums + self._lost
        return totals[:, :-1].copy(), totals[:, -1].copy()


def _rounded_up(totals: Array) -> Array:
    return np.nextafter(totals.astype(np.float32), np.float32(np.inf))


class BoundedAssignment:
    def __init__(self, data: DenseRows, centres: Array) -> None:
        self._data, self._centres, count = data, centres, len(centres)
        slots = -(-count // LANES) * LANES
        self._is_wide = (
            data.width >= _LEAST_WIDE
            and count * data.width >= _LEAST_WIDE_VALUES
            and 4 * slots * data.count <= _MOST_BOUND_BYTES
        )
        self._is_first = True
        # Running totals, rounded up at each step. Centres that do not exist are never near.
        self._moved, self._any_moved = np.zeros(slots, np.float32), np.zeros((), np.float32)
        self._moved[count:] = -FAR
        labels = np.full(data.count + LANES, -1, np.int32)
        self.labels = labels[: data.count]
        upper, lower = np.zeros((2, data.count + LANES), np.float32)
        each_lower = np.zeros((data.count if self._is_wide else 0, slots), np.float32)
        self._bounds = Bounds(labels, upper, lower, each_lower)

    def _follow(self, centres: Array) -> Centres:
        data, count = self._data, len(centres)
        steps = (centres - self._centres) * data.scale
        moves = np.sqrt(np.einsum("ij,ij->i", steps, steps)) * _INFLATION
        self._moved[:count] = _rounded_up(self._moved[:count] + moves)
        self._any_moved, self._centres = _rounded_up(self._any_moved + moves.max()), centres
        values = _with_absent(data.scaled(centres), count + 1)
        strips = values if self._is_wide else _strips(values[:count])
        return Centres(
            values,
            strips,
            count,
            self._moved,
            float(self._any_moved),
            data.ruler,
            rulers.as_rows(centres),
        )

    def update(self, centres: Array) -> tuple[Array, Array]:
        """Reassign every row. Returns those whose label changed, in order, and their old labels."""
        data, known, count = self._data, self._follow(centres), len(centres)
        by_cluster = (
            not self._is_first
            and count >= _LEAST_CENTRES_PER_COLUMN * data.width
            and data.width <= _MOST_PRUNED_WIDTH
        )
        self._is_first = False

        def run(block: slice) -> Array:
            size = block.stop - block.start + LANES
            changes, room = (
                np.empty((2, size), np.int32),
                np.empty(2 * size + 2 * count + 2 * STRIP, np.int32),
            )
            own = known._replace(exact=rulers.query_maker(data.rows, centres)())
            common = (data.points, own, self._bounds, block.start, block.stop, Changes(*changes))
            if self._is_wide:
                changed = assign_wide(*common, room, np.empty(count + 2 * LANES, np.float32))
            else:
                changed = assign_narrow(
                    *common, by_cluster, room, np.zeros(STRIP * data.width, np.float32)
                )
            return (
                changes[:, changes[0, :changed].argsort()] if by_cluster else changes[:, :changed]
            )

        changed, old = np.hstack(data.each(run, 20 + count * data.width / 12, most=1 << 17))
        return np.ascontiguousarray(changed), np.ascontiguousarray(old)


class DensePotential:
    """For k-means++: each row's squared distance to the nearest centre so far, roughly."""

    def __init__(self, data: DenseRows, weights: Array, first: int) -> None:
        self._data, self._chosen, count = data, list[int](), data.count
        blocks = -(-count // SEEDING_BLOCK)
        self._seeding = Seeding(
            (weights / weights.max()).astype(np.float32),
            np.zeros(count, np.float32),
            np.zeros(count, np.int32),
            np.ones(count, np.uint16),
            np.empty(blocks),
        )
        self._adopt(first, 0, np.arange(blocks))

    def _adopt(self, row: int, trial: int, blocks: Array) -> None:
        adopt = partial(
            clusters.adopt, self._data.points, self._seeding, row, 1 << trial, len(self._chosen)
        )
        if len(blocks):
            cycles = SEEDING_BLOCK * (3 + self._data.width / (len(self._chosen) + 1))
            self._data.each(lambda share: adopt(blocks[share]), cycles, count=len(blocks))
        self._chosen.append(row)

    def add_best(self, shares: Array) -> int:
        """Draw a candidate at each share of the potential, and adopt the one that
        lowers it most.
        """
        data, rows = self._data, np.empty(min(len(shares), STRIP), np.int64)
        clusters.pick_rows(self._seeding, shares[:STRIP], rows)
        strip, apart = _strips(data.points.values[rows]), np.empty(len(self._chosen), np.float32)
        clusters.least_squares(data.points, np.array(self._chosen), strip, apart)
        gains = np.empty((len(self._seeding.potentials), STRIP), np.float32)
        trial = partial(clusters.try_candidates, data.points, self._seeding, strip, apart / 4)
        data.each(
            lambda share: trial(share.start, gains[share]),
            SEEDING_BLOCK * (data.width + 8),
            count=len(gains),
        )
        best = int(gains[:, : len(rows)].sum(axis=0, dtype=np.float64).argmax())
        self._adopt(int(rows[best]), best, np.flatnonzero(gains[:, best]))
        return int(rows[best])
