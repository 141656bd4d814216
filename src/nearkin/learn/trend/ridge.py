"""Ridge regression through a link, which learns how large each group of coefficients is.

Each step is one of Newton's, and then MacKay's (1992) update of the groups' variances. So a column
that tells nothing fades away, and one that is nearly straight stays so.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from nearkin.arrays import Array
from nearkin.forks import LockPerProcess
from nearkin.learn.trend.links import Link

KINDS = 8  # of groups. Those of one kind lend each other their variance.
_LENT = 0.3  # in coefficients
_FREE = 100.0  # the intercept's variance
_JITTER = 2e-6  # of the diagonal, which outweighs float32's rounding
_LEAST_NOISE = 1e-6
_STEP_SIZES = (1.0, 0.5, 0.25, 0.1)

_counting, _holders = LockPerProcess(), dict[Any, Any]()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Results must not depend on the threads. The last caller to leave restores their number."""
    with _counting():
        _holders[threading.get_ident()] = next(iter(_holders.values()), None) or _blas().limit(
            limits=1
        )
    try:
        yield
    finally:
        with _counting():
            limit = _holders.pop(threading.get_ident())
            if not _holders:
                limit.restore_original_limits()


def _gram(design: Array, weights: Array) -> Array:
    weighted = design * np.sqrt(weights, dtype=np.float32)[:, None]
    return weighted.T @ weighted


def _factor(gram: Array, penalties: Array) -> Array:
    matrix, jitter = gram.astype(np.float64), _JITTER
    while True:
        matrix.flat[:: len(matrix) + 1] += penalties + jitter * gram.diagonal()
        factor, failure = lapack.dpotrf(matrix.T, lower=True)
        if not failure or jitter > 1:
            return factor
        jitter *= 10


def _solved(factor: Array, gradient: Array) -> Array:
    return lapack.dpotrs(factor, gradient, lower=True)[0]


class Ridge:
    """``targets`` are shaped (rows, outputs), and ``start`` is the intercept's first value."""

    def __init__(self, link: Link, targets: Array, start: Array, noise: float | None) -> None:
        """``noise`` is a first guess at the errors' variance, or None for classes."""
        self.link, self.targets, self._has_noise = link, targets, noise is not None
        self.noise, self.degrees = noise or 1.0, 1.0
        self.coefficients, self.scores = start[None, :], np.tile(start, (len(targets), 1))
        self._design = np.ones((len(targets), 1), np.float32)
        self._groups, self._kinds = np.zeros(1, np.intp), np.full(1, KINDS - 1)
        self._variances, self._grams = np.full(1, _FREE), list[Array]()

    def extend(self, design: Array, labels: Array, variances: Array) -> None:
        """Add columns. A label is KINDS × its term + its kind, and ``variances`` are by kind."""
        distinct, groups = np.unique(labels, return_inverse=True)
        self._groups = np.append(self._groups, len(self._kinds) + groups)
        self._kinds = np.append(self._kinds, distinct % KINDS)
        self._variances = np.append(self._variances, variances[distinct % KINDS])
        self._design, self._grams = np.hstack([self._design, design]), []
        self.coefficients = np.pad(self.coefficients, ((0, len(labels)), (0, 0)))

    def residuals(self) -> tuple[Array, Array]:
        """The loss's slope and curvature in each score."""
        means = self.link.means(self.scores)
        return (self.targets - means) / self.noise, self.link.curvatures(means) / self.noise

    def times(self, coefficients: Array) -> Array:
        return (self._design @ coefficients.astype(np.float32)).astype(np.float64)

    def _pull(self, residuals: Array, rows: Any = slice(None)) -> Array:
        return self._design[rows].T @ residuals[rows].astype(np.float32)

    def _step(self, is_fresh: bool) -> Array:
        """Move the coefficients. Returns how far the data decides each, in all the outputs."""
        (residuals, curvatures), penalties = self.residuals(), 1 / self._variances[self._groups]
        if not self._grams or (is_fresh and self.link.name != "identity"):
            self._grams = [_gram(self._design, one * self.noise) for one in curvatures.T]
        gradients = self._pull(residuals) - penalties[:, None] * self.coefficients
        step, decided = np.empty_like(gradients), np.zeros(len(penalties))
        for output, gram in enumerate(self._grams):
            factor = _factor(gram, penalties * self.noise)
            step[:, output] = _solved(factor, gradients[:, output] * self.noise)
            inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
            decided += 1 - penalties * self.noise * np.einsum("ij,ij->j", inverse, inverse)
        change = self.times(step)

        def loss(size: float) -> float:
            penalty = penalties @ ((self.coefficients + size * step) ** 2).sum(axis=1) / 2
            return self.link.loss(self.scores + size * change, self.targets) / self.noise + penalty

        before = loss(0)
        size = next((size for size in _STEP_SIZES if loss(size) <= before), 0.0)
        self.coefficients, self.scores = (
            self.coefficients + size * step,
            self.scores + size * change,
        )
        return np.maximum(decided, 0)

    def _learn_variances(self, decided: Array) -> None:
        squares = np.bincount(self._groups, (self.coefficients**2).sum(axis=1))
        degrees = np.bincount(self._groups, decided)

        def by_kind(values: Array) -> Array:
            return np.bincount(self._kinds, values)[self._kinds]

        counts = by_kind(np.ones(len(squares)))
        mean = (by_kind(squares) + by_kind(self._variances) / counts / 2) / (by_kind(degrees) + 0.5)
        # A geometric mean, so that one strong column does not loosen all the others.
        usual = np.exp(by_kind(np.log((squares + _LENT * mean) / (degrees + _LENT))) / counts)
        self._variances = (squares + _LENT * usual) / (degrees + _LENT)
        self._variances[0] = _FREE

    def improve(self, steps: int) -> None:
        for step in range(steps):
            decided = self._step(is_fresh=step % 2 == 1)
            self.degrees = float(decided.sum())
            if self._has_noise:
                means = self.link.means(self.scores)
                size = self.link.curvatures(means).mean() * max(len(means) - self.degrees, 1)
                self.noise = max(((self.targets - means) ** 2).sum() / size, _LEAST_NOISE)
            if step < steps - 1:  # the last coefficients stay with the variances that gave them
                self._learn_variances(decided)

    def expected_error(self) -> float:
        """The squared error on new rows, by generalised cross-validation."""
        errors = self.targets - self.link.means(self.scores)
        return float((errors**2).mean() / max(1 - self.degrees / len(errors), 0.01) ** 2)

    def without_each(self, folds: Array) -> list[Array]:
        """The coefficients as they would be without each fold, by one step from these."""
        (residuals, curvatures), penalties = self.residuals(), 1 / self._variances[self._groups]
        whole = self._pull(residuals) - penalties[:, None] * self.coefficients
        members = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        steps = [whole - self._pull(residuals, rows) for rows in members]
        for output, weights in enumerate(curvatures.T):
            grams = [_gram(self._design[rows], weights[rows]) for rows in members]
            total = np.sum(grams, axis=0, dtype=np.float64)
            for step, gram in zip(steps, grams, strict=True):
                step[:, output] = _solved(_factor(total - gram, penalties), step[:, output])
        return [self.coefficients + step for step in steps]
