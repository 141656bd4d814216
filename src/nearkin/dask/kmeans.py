"""k-means on shards: each iteration sends the centres out, and brings sums back."""

import hashlib
from functools import partial
from typing import Any, NamedTuple, Self

import dask
import numpy as np
from dask import delayed
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Array
from nearkin.cluster import kmeans, lloyd
from nearkin.cluster.dense import DenseRows
from nearkin.cluster.rounds import Outlier, Round, converge
from nearkin.cluster.spherical import Weighted
from nearkin.dask.blocks import check_names, in_step, in_tree, is_lazy, joined, on_all, row_blocks
from nearkin.search.checks import as_matrix

_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER = 50_000, 50


class _Block:
    """A worker's rows, which are prepared for k-means once, where they are."""

    def __init__(self, given: Weighted) -> None:
        self.given, self.rows, self.weights = given, given.rows, given.weights
        self._data: DenseRows | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Block, (self.given,)

    def __sizeof__(self) -> int:
        """Dask spills by this. It counts the float32 points and the codes that are to come."""
        return self.rows.nbytes + 6 * self.rows.size + 44 * len(self.rows)

    def prepared(self, centres: Array, n_jobs: int) -> DenseRows:
        if self._data is None or not self._data.reaches(centres):
            self._data = DenseRows(self.rows, n_jobs, centres)
        return self._data


class _Totals(NamedTuple):
    sums: Array
    sizes: Array
    inertia: float
    fingerprint: bytes  # of the labels, to see that none changed


def _float_type(dtype: Any) -> type:
    return np.float32 if dtype == np.float32 else np.float64


def _block(rows: Any, weights: Any, dtype: Any, is_spherical: bool) -> _Block:
    rows = np.ascontiguousarray(as_matrix(rows, "X"), dtype)
    weights = np.ones(len(rows)) if weights is None else np.ascontiguousarray(weights, np.float64)
    if weights.shape != (len(rows),) or not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError("sample_weight must be a finite number for each row, and not negative")
    return _Block(Weighted.of(rows, weights, is_spherical))


def _assigned(block: _Block, centres: Array, n_jobs: int) -> tuple[lloyd.Data, Array]:
    data = block.prepared(centres, n_jobs)
    return data, lloyd.nearest_centres(data, centres)


def _totals(block: _Block, centres: Array, n_jobs: int, is_weighted: bool = True) -> _Totals:
    data, labels = _assigned(block, centres, n_jobs)
    weights = block.weights if is_weighted else np.ones(len(block.rows))
    squares = lloyd.inertia(data, labels, centres, weights)
    return _Totals(
        *data.totals(labels, len(centres), weights),
        block.given.inertia(squares) if is_weighted else squares,
        hashlib.sha256(labels.data).digest(),
    )


def _add(parts: list[_Totals]) -> _Totals:
    sums, sizes, inertias, fingerprints = zip(*parts, strict=True)
    return _Totals(
        np.sum(sums, axis=0),
        np.sum(sizes, axis=0),
        sum(inertias),
        hashlib.sha256(b"".join(fingerprints)).digest(),
    )


def _farthest(block: _Block, centres: Array, count: int, n_jobs: int) -> list[Outlier]:
    return lloyd.farthest_rows(*_assigned(block, centres, n_jobs), block.weights, centres, count)


def _keep_farthest(count: int, parts: list[list[Outlier]]) -> list[Outlier]:
    return sorted((row for part in parts for row in part), key=lambda row: -row.square)[:count]


def _sample(block: _Block, share: float, seed: int) -> tuple[Array, Array]:
    order = np.random.default_rng(seed).permutation(len(block.rows))
    chosen = np.sort(order[: int(np.ceil(share * len(order)))])
    return block.rows[chosen], block.weights[chosen]


def _seeds(model: kmeans.KMeans, samples: list[tuple[Array, Array]]) -> Array:
    rows, weights = map(np.concatenate, zip(*samples, strict=True))
    return model.fit(rows, sample_weight=weights).cluster_centers_.astype(np.float64)


def _locally(method: Any, dtype: Any, empty: Array, rows: Any) -> Array:
    return method(as_matrix(rows, "X").astype(dtype, copy=False)) if len(rows) else empty


class KMeans(kmeans.KMeans):
    """``nearkin.KMeans`` for a Dask array or data frame. ``labels_`` is lazy.

    From the same centres it agrees with the local one but for the rounding of sums. Otherwise it
    starts from the clustering of a sample, which one worker makes.
    """

    def _sum(self, blocks: list[Any], centres: Array, is_weighted: bool = True) -> _Totals:
        shared = delayed(centres, traverse=False)
        return in_tree(
            _add,
            [delayed(_totals)(block, shared, self.n_jobs or 1, is_weighted) for block in blocks],
        ).compute()

    def _blocks(self, X: Any, sample_weight: Any) -> tuple[list[Any], Any, Any]:
        known, (weights,) = in_step(X, sample_weight=sample_weight)
        dtype = _float_type(known.dtype)
        entries = zip(known.parts, weights, known.sizes, strict=True)
        return (
            [
                delayed(_block)(rows, some, dtype, self._is_spherical)
                for rows, some, size in entries
                if size
            ],
            known,
            dtype,
        )

    def _start(self, blocks: list[Any], count: int, width: int, random: Any) -> Array:
        if not (isinstance(self.init, str) or callable(self.init)):
            return self._checked_centres(self.init, width)
        share = max(_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER * self.n_clusters) / count
        samples = [delayed(_sample)(block, share, random.randint(2**31 - 1)) for block in blocks]
        model = kmeans.KMeans(
            **{
                **self.get_params(),
                "n_init": 1,
                "n_jobs": self.n_jobs or 1,
                "random_state": random.randint(2**31 - 1),
            }
        )
        return on_all(partial(_seeds, model), samples).compute()

    def _iterate(
        self, blocks: list[Any], centres: Array, tolerance: float, dtype: Any
    ) -> tuple[_Totals, Array, int]:
        fingerprints = [b""]

        def advance(centres: Array, most: int, tolerance: float) -> Round:
            sums, sizes, _, fingerprint = self._sum(blocks, centres)
            has_changed, fingerprints[0] = fingerprint != fingerprints[0], fingerprint
            return Round(1, centres, sums.copy(), sizes.copy(), has_changed)

        def farthest(centres: Array, count: int) -> list[Outlier]:
            parts = [delayed(_farthest)(b, centres, count, self.n_jobs or 1) for b in blocks]
            return in_tree(partial(_keep_farthest, count), parts).compute()

        centres, iterations = converge(
            advance, farthest, centres, self.max_iter, tolerance, dtype, self._is_spherical
        )
        return self._sum(blocks, centres), centres, iterations

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. The rows stay on the workers meanwhile."""
        self._check_parameters()
        blocks, known, dtype = self._blocks(X, sample_weight)
        count, random, tolerance = sum(known.sizes), check_random_state(self.random_state), 0.0
        self._check_size(count)
        blocks = list(dask.persist(*blocks))
        if self.tol:
            mean = self._sum(blocks, np.zeros((1, known.width)), is_weighted=False).sums / count
            tolerance = (
                self.tol
                * self._sum(blocks, mean, is_weighted=False).inertia
                / (count * known.width)
            )
        runs = (
            self._iterate(blocks, self._start(blocks, count, known.width, random), tolerance, dtype)
            for _ in range(self._runs())
        )
        totals, centres, iterations = min(runs, key=lambda run: run[0].inertia)
        self._warn_if_too_few(int(np.count_nonzero(totals.sizes)))
        check_names(self, X, reset=True)
        self._keep(lloyd.Clustering(centres, np.empty(0), totals.inertia, iterations), dtype)
        self.labels_ = self._mapped("predict", known if is_lazy(X) else X)
        return self

    def _mapped(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        check_names(self, X, reset=False)
        local = kmeans.KMeans(self.n_clusters, metric=self.metric, n_jobs=self.n_jobs or 1)
        local.cluster_centers_, local.n_features_in_ = self.cluster_centers_, self.n_features_in_
        blocks = row_blocks(X, "X")
        dtype = np.int32 if method == "predict" else _float_type(blocks.dtype)
        shape = (self.n_clusters,) * (method != "predict")
        apply = delayed(
            partial(
                _locally,
                getattr(local, method),
                _float_type(blocks.dtype),
                np.empty((0, *shape), dtype),
            )
        )
        result = joined(list(map(apply, blocks.parts)), blocks.sizes, shape, dtype)
        return result if is_lazy(X) else result.compute()

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre; lazy for a Dask collection."""
        return self._mapped("predict", X)

    def transform(self, X: Any) -> Any:
        """Each row's distance to each centre; lazy for a Dask collection."""
        return self._mapped("transform", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of ``X``, negated."""
        check_is_fitted(self)
        check_names(self, X, reset=False)
        blocks, known, _ = self._blocks(X, sample_weight)
        return -self._sum(blocks, self._checked_centres(self.cluster_centers_, known.width)).inertia
