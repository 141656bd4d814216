"""Random lives of an index, against the oracle.

For a longer run: NEARKIN_SEQUENCES=2000 NUMBA_BOUNDSCHECK=1 pytest tests/test_sequences.py
"""

import os
import pickle

import numpy as np
import pytest

import nearkin
from tests.oracle import ENGINES, KINDS, make_data, plain_distances
from tests.search.test_filters import assert_filtered

SEQUENCES, STEPS = int(os.environ.get("NEARKIN_SEQUENCES", "40")), 12
BOX = 8.0


class Life:
    """An index, beside all the rows that it was ever given."""

    def __init__(self, rng, path):
        self.rng, self.path = rng, path
        self.width, self.kind = rng.choice([1, 2, 3, 6, 20, 70]), rng.choice(KINDS)
        self.dtype = rng.choice([np.float64, np.float32, np.float16, np.int8, np.uint8])
        self.is_periodic = rng.random() < 0.2
        self.metric = "euclidean" if self.is_periodic else rng.choice(["euclidean", "cosine"])
        self.engine = rng.choice(["auto", "kd_tree", "none"] if self.is_periodic else ENGINES)
        self.rows = self.new_rows(rng.choice([0, 1, 60, 900]))
        self.is_live = np.ones(len(self.rows), bool)
        self.index = nearkin.Index(
            self.rows,
            self.metric,
            algorithm=self.engine if self.engine in ENGINES[:3] else "brute",
            n_jobs=self.threads(),
            **({"boxsize": BOX} if self.is_periodic else {}),
        )

    def threads(self):
        return round(2 ** self.rng.uniform(0, 8))

    def new_rows(self, count):
        rng, shape = self.rng, (count, self.width)
        dtype = self.dtype if rng.random() < 0.85 else np.float64
        if self.is_periodic:  # in sixteenths, so that wrapping rounds nothing
            return (rng.integers(16 * BOX, size=shape) / 16).astype(dtype)
        if np.dtype(dtype).itemsize < 4 or not count:
            return (rng.integers(rng.choice([3, 100]), size=shape) * rng.choice([1, 0.3])).astype(
                dtype
            )
        return make_data(rng, self.kind, *shape).astype(dtype)

    def distances(self, Q):
        if not self.is_periodic:
            return plain_distances(Q, self.rows, self.metric)
        gaps = abs(np.asarray(Q, float)[:, None] - self.rows)
        return np.sqrt((np.minimum(gaps, BOX - gaps) ** 2).sum(axis=2))

    def add(self):
        rows = self.new_rows(self.rng.choice([1, 30, 300]))
        assert self.index.add(rows).tolist() == list(
            range(len(self.rows), len(self.rows) + len(rows))
        )
        self.rows = np.vstack([self.rows, rows], dtype=float)
        self.is_live = np.append(self.is_live, np.ones(len(rows), bool))

    def remove(self):
        is_gone = self.is_live & (self.rng.random(len(self.rows)) < self.rng.choice([0.05, 0.4, 1]))
        self.index.remove(np.flatnonzero(is_gone))
        self.is_live &= ~is_gone

    def reload(self):
        nearkin.save(self.index, self.path)
        self.index = nearkin.load(self.path, mmap=self.rng.random() < 0.6, n_jobs=self.threads())

    def copy(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    def prepare(self):
        self.index.prepare(None if self.engine in ENGINES[:3] else self.engine)

    def check(self):
        rng, index, live = self.rng, self.index, np.flatnonzero(self.is_live)
        assert len(index) == len(live)
        Q, k = self.new_rows(rng.choice([1, 9, 270])), int(rng.choice([1, 4, 35]))
        flags = rng.random(len(self.rows)) < rng.choice([0.02, 0.5, 1])
        matrix = self.distances(Q)
        assert_filtered(index, Q, matrix, flags & self.is_live, flags, k)
        if len(live) <= k:
            return
        assert_filtered(index, Q, matrix, self.is_live, None, k)
        among = self.distances(self.rows[live])
        radius = np.quantile(among[:, live], 0.01)
        assert index.count_pairs(Q, [radius]) == (matrix[:, live] <= radius).sum()
        ones, others = np.nonzero(
            (among <= radius) & self.is_live & (np.arange(len(flags)) > live[:, None])
        )
        for found, expected in zip(
            index.pairs(radius), (live[ones], others, among[ones, others]), strict=True
        ):
            np.testing.assert_array_equal(found, expected)
        among[np.arange(len(live)), live] = np.nan
        assert_filtered(index, None, among, self.is_live, None, k)


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_any_sequence_answers_as_the_oracle_does(every_thread, tmp_path, seed):
    rng = np.random.default_rng(seed)
    life = Life(rng, tmp_path / "index")
    steps = [life.add, life.add, life.remove, life.reload, life.copy, life.prepare, life.prepare]
    for step in rng.integers(len(steps), size=STEPS):
        steps[step]()
        if rng.random() < 0.4:
            life.check()
    life.check()
