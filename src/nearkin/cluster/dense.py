"""Dense rows, as k-means works on them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin.cluster.rounds import Round, check_range
from nearkin.kernels import clusters, seeding
from nearkin.kernels.assign import FAR, LANES, STRIP, Bounds, Centres, Changes, Points, Room
from nearkin.kernels.assign_narrow import TAKEN
from nearkin.kernels.clusters import Sums
from nearkin.kernels.lloyd import Course, iterator
from nearkin.kernels.machine.spans import aligned
from nearkin.kernels.waiting import new_schedule
from nearkin.search import metrics, rulers, threads
from nearkin.search.checks import Array
from nearkin.search.engines.encoding import power_of_two_scale

_LEAST_WIDE, _LEAST_WIDE_VALUES = 48, 3000
_MOST_PRUNED_WIDTH, _LEAST_CENTRES_PER_COLUMN = 12, 8
_MOST_BOUND_BYTES = 1 << 30
_CYCLES_PER_CALL = 200_000_000
_TASKS, _LEAST_TASK_CYCLES, _MOST_TASK_ROWS = 32, 60_000, 1 << 14
_ABSENT = 1e17  # a coordinate for the empty slots of a strip, far from every scaled point
_SAFE_SCALE = 2.0**-400
_NEVER = 2**62


def _zeros(*shape: int) -> Array:
    values = aligned(shape, np.float32)
    values[...] = 0
    return values


def _absent(count: int, padded: int, lanes: int = 1) -> Array:
    """Strips of so many centres that do not exist yet."""
    strips = _zeros(-(-count // lanes), padded, lanes)
    strips[:, 0] = _ABSENT
    return strips


class DenseRows:
    def __init__(self, rows: Array, n_jobs: int | None, also: Array | None = None) -> None:
        """``also`` holds any centres that may lie outside the rows' own range."""
        self.rows, self.n_jobs, (self.count, self.width) = rows, n_jobs, rows.shape
        sample = rows[:: self.count // 64 + 1].astype(np.float64)
        origin = (sample / len(sample)).sum(axis=0)
        reach = max(np.abs(part).max() for part in (sample, sample if also is None else also))
        self.points = self._encoded(origin, reach)
        # Some row may be far beyond the sample.
        if not (self.points.errors.max() < 1 and self.points.scale > _SAFE_SCALE):
            self.points = self._encoded(origin, max(reach, np.float64(check_range(rows))))
        euclidean = metrics.resolve("euclidean", {}, self.width)
        self.ruler = rulers.make_ruler(euclidean, rows, rulers.as_rows(rows))

    def _encoded(self, origin: Array, reach: float) -> Points:
        unit = LANES * (1 + (self.width >= _LEAST_WIDE))
        padded, scale = -(-self.width // unit) * unit, float(power_of_two_scale(reach))
        values, errors = aligned((self.count, padded), np.float32), np.empty(self.count, np.float32)
        centre = np.concatenate([origin, np.zeros(padded - self.width)])

        def fill(block: slice) -> None:
            clusters.centre_rows(self.rows[block], centre, scale, values[block], errors[block])

        self._each(fill, self.width + 30)
        rounding = (self.width + 32) * 2.0**-23
        return Points(values, errors, self.width, padded, rounding, origin, scale)

    def _each(self, function: Callable[[slice], None], cycles: float) -> None:
        """Run ``function`` on blocks of the rows, at this cost per row."""
        workers = threads.thread_count(self.n_jobs, self.count * cycles)
        blocks = threads.shares(self.count, workers, int(_CYCLES_PER_CALL / cycles))
        threads.map_threads(function, blocks, workers)

    def take(self, rows: Array) -> Array:
        return self.rows[rows].astype(np.float64)

    def squares_to_own(self, labels: Array, centres: Array) -> Array:
        squares = np.empty(self.count)
        self._each(
            lambda b: clusters.squares_to_own(self.rows[b], labels[b], centres, squares[b]),
            self.width + 4,
        )
        return squares

    def new_sums(self, count: int, weights: Array) -> Sums:
        high, low = np.zeros((2, count, self.width + 1))
        return Sums(self.rows, weights, high, low, np.zeros(count, np.int64))

    def totals(self, labels: Array, count: int, weights: Array) -> tuple[Array, Array]:
        """Each cluster's weighted sum of rows, and its weight."""
        sums = self.new_sums(count, weights)
        for block in threads.blocks(self.count, _CYCLES_PER_CALL // (2 * self.width + 20)):
            clusters.add_rows(sums, labels, block.start, block.stop)
        return _totals(sums)

    def run(self, centres: Array, weights: Array) -> "DenseRun":
        return DenseRun(self, centres, weights)

    def seeds(self, weights: Array, first: int, shares: Array) -> Array:
        """Greedy k-means++. Each further centre has candidates at these shares of the potential."""
        blocks, trials = -(-self.count // seeding.BLOCK), min(shares.shape[1], STRIP)
        lanes, size = LANES if trials <= LANES else STRIP, blocks * seeding.BLOCK
        state = seeding.Seeding(
            np.zeros(size, np.float32),
            np.zeros(size, np.float32),
            np.zeros(size, np.int32),
            np.zeros(size, np.int16),
            np.empty(blocks),
            np.zeros((blocks, lanes), np.float32),
        )
        state.weights[: self.count], state.helped[: self.count] = weights / weights.max(), 1
        draws = seeding.Draws(
            np.ascontiguousarray(shares[:, :trials]),
            np.full(len(shares) + 1, first),
            np.zeros(trials + 1, np.int64),
            _absent(lanes, self.points.padded, lanes),
            np.empty(len(shares), np.float32),
        )
        cycles = self.count * (self.width + 8)
        workers = threads.thread_count(self.n_jobs, min(len(shares), 8) * cycles)
        tasks = min(blocks, max(4 * workers, cycles // _CYCLES_PER_CALL + 1))
        seed = partial(
            seeding.seeder(lanes), new_schedule(tasks, 1, tasks, 1), self.points, state, draws
        )
        threads.follow_schedule(
            lambda: partial(seed, _CYCLES_PER_CALL * tasks // cycles + 1), workers
        )
        return draws.chosen


def _totals(sums: Sums) -> tuple[Array, Array]:
    totals = sums.high + sums.low
    return totals[:, :-1], totals[:, -1]


class DenseRun:
    """Labels, their bounds and each cluster's sum, kept up to date as the centres move."""

    def __init__(self, data: DenseRows, centres: Array, weights: Array) -> None:
        self._data, count, (rows, width) = data, len(centres), data.rows.shape
        slots, padded = -(-count // LANES) * LANES, data.points.padded
        self._is_wide = (
            width >= _LEAST_WIDE
            and count * width >= _LEAST_WIDE_VALUES
            and 4 * slots * rows <= _MOST_BOUND_BYTES
        )
        is_pruned = width <= _MOST_PRUNED_WIDTH and count >= _LEAST_CENTRES_PER_COLUMN * width
        self._first_by_cluster = 1 if is_pruned else _NEVER
        self._exact, moved = np.array(centres, order="C"), np.zeros(slots, np.float32)
        moved[count:] = -FAR  # centres that do not exist are never near
        self._centres = Centres(
            _absent(count + 1, padded),
            _absent(count * is_pruned, padded, STRIP),
            count,
            moved,
            np.zeros(1, np.float32),
            data.ruler,
            rulers.as_rows(self._exact),
        )
        labels, sides = np.full(rows + LANES, -1, np.int32), np.zeros((2, rows + LANES), np.float32)
        self._bounds = Bounds(labels, sides[0], sides[1], _zeros(rows * self._is_wide, slots))
        self.labels, self._sums = labels[:rows], data.new_sums(count, weights)
        self._changes = Changes(*np.empty((2, rows), np.int32))
        self._row_cycles = 30 + count * width / 12
        # Taken cluster by cluster, a block needs many points for each.
        least = max(_LEAST_TASK_CYCLES / self._row_cycles, 32 * count * is_pruned)
        size = min(
            max(min(rows / _TASKS, _MOST_TASK_ROWS), least), _CYCLES_PER_CALL / self._row_cycles
        )
        self._block_size = -(-min(int(size) + 1, rows) // STRIP) * STRIP

    def _rounds(self, centres: Array, most: int, tolerance: float, is_summed: bool) -> Course:
        data, count, size = self._data, len(centres), self._block_size
        blocks, cycles = -(-data.count // size), data.count * self._row_cycles
        workers = min(threads.thread_count(data.n_jobs, min(most, 4) * cycles), blocks)
        # Each cluster belongs to one task, which adds its rows in order.
        summers = max(min(workers, count, data.width // 6), 1) * is_summed
        schedule, rounds = new_schedule(1, blocks, summers), np.zeros(1, np.int64)
        limits = (size, self._first_by_cluster, most, float(tolerance), rounds)
        course = Course(centres.copy(), self._changes, np.zeros(blocks, np.int64), *limits)
        tasks = int(_CYCLES_PER_CALL * blocks / cycles) + 1
        asked = rulers.query_maker(data.rows, self._exact)

        def worker() -> Callable[[], int]:
            places = np.empty(2 * (size + count) + 6 * STRIP, np.int32)
            room = Room(
                places, aligned((max(TAKEN * data.points.padded, count + 2 * STRIP),), np.float32)
            )
            state = (data.points, self._centres._replace(exact=asked()), self._bounds, self._sums)
            return partial(iterator(self._is_wide), schedule, course, *state, room, tasks)

        threads.follow_schedule(worker, workers)
        self._first_by_cluster -= 1
        return course

    def assign(self, centres: Array) -> None:
        """Bring only the labels up to date. No more rounds can follow."""
        self._rounds(centres, 1, 0.0, is_summed=False)

    def advance(self, centres: Array, most: int, tolerance: float) -> Round:
        course = self._rounds(centres, most, tolerance, is_summed=True)
        has_changed = bool(course.changed.any())
        return Round(int(course.rounds[0]), self._exact.copy(), *_totals(self._sums), has_changed)
