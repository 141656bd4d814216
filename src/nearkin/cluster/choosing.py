"""``choose_clusters``: scores for each number of clusters, and a rule that combines them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from nearkin.arrays import Array
from nearkin.cluster import lloyd, scores
from nearkin.cluster.lloyd import Clustering
from nearkin.search.checks import check_count, check_unmasked, check_unrounded

METHODS = ("elbow", "davies_bouldin", "silhouette", "bic", "aic", "jump", "prediction_strength")
MAX_SILHOUETTE_ROWS = 10_000
_MAX_STRENGTH_ROWS = 20_000
_STRONG = 0.8
_NEARLY_AS_WIDE = 0.85


@dataclass(frozen=True)
class ClusterChoice:
    """What ``choose_clusters`` found.

    Attributes
    ----------
    best : int
    picks : dict
        Each method's number of clusters.
    scores : dict of arrays
        A table with the columns "k", "inertia" and one per method; NaN where a score is undefined.
    labels, centers : dict
        The clustering for each k.
    """

    best: int
    picks: dict[str, int]
    scores: dict[str, Array]
    labels: dict[int, Array] = field(repr=False)
    centers: dict[int, Array] = field(repr=False)


def _below_chord(ks: Array, inertias: Array) -> Array:
    across, down = (ks - ks[0]) / max(np.ptp(ks), 1), inertias[0] - inertias[-1]
    return 1 - across - (inertias - inertias[-1]) / down if down > 0 else np.zeros(len(ks))


def _jumps(inertias: Array, before: Array, width: int) -> Array:
    """D(k) − D(k − 1) with D = inertia^(−d/2), as shares of the largest D, which would overflow."""
    with np.errstate(divide="ignore"):
        logs = np.minimum(-width / 2 * np.log([inertias, before]), 1e300)
    return -np.diff(np.exp(logs - logs.max()), axis=0)[0]


def _strengths(X: Array, ks: list[int], runs: int, random: Any, n_jobs: int | None) -> Array:
    rows = random.permutation(len(X))[:_MAX_STRENGTH_ROWS]
    strengths = np.where(np.equal(ks, 1), 1.0, np.nan)
    if len(rows) < 4:
        return strengths
    halves = [lloyd.prepare(X[half], n_jobs) for half in np.array_split(rows, 2)]
    tolerance = lloyd.tolerance(halves[0])
    for index, k in enumerate(ks):
        if 1 < k <= len(rows) // 4:
            one, other = (lloyd.best_of(half, k, runs, random, tolerance) for half in halves)
            both = (
                scores.prediction_strength(one, other, halves[1]),
                scores.prediction_strength(other, one, halves[0]),
            )
            strengths[index] = np.mean(both)
    return strengths


def _picks(table: dict[str, Array]) -> dict[str, int]:
    ks, picks = table["k"], {}
    for method in METHODS:
        merits = table[method] * (-1 if method in ("davies_bouldin", "bic", "aic") else 1)
        if method == "prediction_strength":
            merits = np.where(merits >= _STRONG, ks, merits)
        picks[method] = int(ks[np.argmax(np.where(np.isnan(merits), -np.inf, merits))])
    return picks


def _combined(table: dict[str, Array], picks: dict[str, int], own_bics: Array) -> int:
    """The best BIC with a variance per cluster, unless the silhouette is much worse there.

    That BIC is the surest guide for round clusters, and can answer 1. It cuts clusters of other
    shapes into many pieces, which the silhouette notices.
    """
    best, widths = int(np.argmin(own_bics)), table["silhouette"]
    is_cut_up = widths[best] < _NEARLY_AS_WIDE * np.nan_to_num(widths).max()
    return picks["silhouette"] if is_cut_up else int(table["k"][best])


def choose_clusters(
    X: Any,
    ks: Iterable[int] = range(1, 11),
    method: str = "combined",
    *,
    n_init: int = 3,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ClusterChoice:
    """Fit k-means for each number of clusters, and score each fit in seven ways.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
    ks : iterable of int, default=1 to 10
        Those above the number of rows are left out.
    method : str, default="combined"
        Which choice becomes ``best``: "elbow", "davies_bouldin", "silhouette", "bic", "aic",
        "jump", "prediction_strength", or the rule that combines them. docs/clustering.md defines
        each.
    n_init : int, default=3
        Seedings per fit.
    random_state : int, default=0
    n_jobs : int, optional

    Above 10,000 rows, the silhouette is that of a sample of 10,000.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import choose_clusters
    >>> centres = np.repeat([[0], [9], [20]], 200, axis=0)
    >>> X = centres + np.random.default_rng(0).normal(size=(600, 2))
    >>> choose_clusters(X).best
    3
    """
    if method not in ("combined", *METHODS):
        raise ValueError(f"method must be one of combined, {', '.join(METHODS)}; got {method!r}")
    if not isinstance(ks, Iterable):
        raise ValueError(
            f"ks must list the numbers of clusters to try, such as range(1, 11); got {ks!r}"
        )
    check_unmasked(given := X, "X")
    X = check_array(X, dtype=[np.float64, np.float32], order="C", input_name="X")
    check_unrounded(given, X, "X")
    (count, width) = X.shape
    random = check_random_state(random_state)
    runs = check_count(n_init, "n_init")
    if not (chosen := sorted(k for k in {check_count(k, "each of ks") for k in ks} if k <= count)):
        raise ValueError(f"ks must hold a number of clusters that is at most the {count} rows")
    data = lloyd.prepare(X, n_jobs)
    tolerance = lloyd.tolerance(data)
    # The first jump is from the k before, if there is one.
    fits: dict[int, Clustering] = {
        k: lloyd.best_of(data, k, runs, random, tolerance)
        for k in sorted({*chosen, chosen[0] - 1} - {0})
    }
    results, sizes = [fits[k] for k in chosen], np.array(chosen)
    inertias = np.array([result.inertia for result in results])
    before = np.append(fits[chosen[0] - 1].inertia if chosen[0] > 1 else np.inf, inertias[:-1])
    sample = np.sort(random.permutation(count)[:MAX_SILHOUETTE_ROWS])
    deviances = np.array([-2 * scores.log_likelihood(result) for result in results])
    table = {
        "k": sizes,
        "inertia": inertias,
        "elbow": _below_chord(sizes, inertias),
        "davies_bouldin": np.array(
            [scores.davies_bouldin(data, result.labels) for result in results]
        ),
        "silhouette": scores.silhouettes(
            X[sample], [result.labels[sample] for result in results], n_jobs
        ),
        "bic": deviances + sizes * (width + 1) * np.log(count),
        "aic": deviances + sizes * (width + 1) * 2,
        "jump": _jumps(inertias, before, width),
        "prediction_strength": _strengths(X, chosen, runs, random, n_jobs),
    }
    picks, varying = _picks(table), int(np.count_nonzero(np.ptp(X, axis=0))) or 1
    best = picks.get(method) or _combined(
        table,
        picks,
        np.array([scores.own_variance_bic(data, r, varying) for r in results]),
    )
    return ClusterChoice(
        best,
        picks,
        table,
        {k: fits[k].labels for k in chosen},
        {k: fits[k].centres for k in chosen},
    )
