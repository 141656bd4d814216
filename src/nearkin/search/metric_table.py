"""Everything about each metric. A new one needs a formula, and a row of ``METRICS``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from nearkin.arrays import Array
from nearkin.kernels.collect.job import LINEAR, ROOT, Reach
from nearkin.kernels.distance import boolean, estimates, formulas
from nearkin.kernels.distance.estimates import Estimate
from nearkin.kernels.distance.formulas import TINY, Formula
from nearkin.search import fast_paths, metric_checks, spaces
from nearkin.search.metric_checks import Bound
from nearkin.search.spaces import ROUNDING, Space


@dataclass(frozen=True)
class Definition:
    """Only the formula is needed. The other fields allow more inputs, or faster searches."""

    formula: Formula | None  # the exact function; None where the user brings it
    periodic: Formula | None = None  # the same in a periodic box, if it takes ``boxsize``
    aliases: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    bind: Callable[..., Bound] | None = None  # from the rows' width and the parameters

    check: Callable[[Array, str], None] | None = None  # refuses rows that it cannot measure
    allows_nan: bool = False
    allows_sparse: bool = False  # only if a column that is 0 in both rows changes nothing
    may_be_negative: bool = False

    space: Callable[[int], Space] | None = None  # its filter space, from the rows' width
    # "kd_tree" if its space has boxes; else "ball_tree" if it obeys the triangle inequality.
    tree: Literal["kd_tree", "ball_tree"] | None = None
    estimate: Estimate | None = None  # a quick lower bound, for wide rows
    has_postings: bool = False  # whether the inverted index can filter sparse rows
    cost: Callable[[int], float] = lambda width: 1  # of a column, where Euclidean distance's is 1

    def has_estimate(self, width: int) -> bool:
        is_possible = self.estimate is not None and width >= estimates.MIN_WIDTH
        return is_possible and fast_paths.takes("estimates")


METRICS: dict[str, Definition] = {
    "euclidean": Definition(
        formulas.euclidean,
        periodic=formulas.periodic_euclidean,
        aliases=("l2",),
        allows_sparse=True,
        space=lambda width: Space("l2", is_exact=True),
        tree="kd_tree",
        estimate=estimates.EUCLIDEAN,
        has_postings=True,
    ),
    "sqeuclidean": Definition(
        formulas.squared_euclidean,
        periodic=formulas.periodic_squared_euclidean,
        allows_sparse=True,
        space=lambda width: Space("l2", Reach(ROOT, ROUNDING, TINY)),
        tree="kd_tree",
        estimate=estimates.SQUARED,
        has_postings=True,
    ),
    "manhattan": Definition(
        formulas.manhattan,
        periodic=formulas.periodic_manhattan,
        aliases=("l1", "cityblock"),
        allows_sparse=True,
        space=lambda width: Space("l1", is_exact=True),
        tree="kd_tree",
        estimate=estimates.MANHATTAN,
        has_postings=True,
    ),
    "chebyshev": Definition(
        formulas.chebyshev,
        periodic=formulas.periodic_chebyshev,
        aliases=("infinity",),
        allows_sparse=True,
        space=lambda width: Space("max", is_exact=True),
        tree="kd_tree",
    ),
    "minkowski": Definition(
        formulas.minkowski,
        periodic=formulas.periodic_minkowski,
        aliases=("p",),
        parameters=("p", "w"),
        bind=metric_checks.bind_minkowski,
        allows_sparse=True,
        tree="kd_tree",
        cost=lambda width: 12,
    ),
    "seuclidean": Definition(
        formulas.minkowski, parameters=("V",), bind=metric_checks.bind_seuclidean, tree="kd_tree"
    ),
    "mahalanobis": Definition(
        formulas.mahalanobis,
        parameters=("V", "VI"),
        bind=metric_checks.bind_mahalanobis,
        tree="kd_tree",
        cost=lambda width: width,
    ),
    "cosine": Definition(
        formulas.cosine_distance,
        allows_sparse=True,
        space=partial(spaces.unit_space, is_centred=False),
        tree="kd_tree",
        estimate=estimates.COSINE,
        has_postings=True,
    ),
    "correlation": Definition(
        formulas.correlation,
        space=partial(spaces.unit_space, is_centred=True),
        tree="kd_tree",
        cost=lambda width: 2,
    ),
    "inner_product": Definition(
        formulas.inner_product,
        allows_sparse=True,
        may_be_negative=True,
        space=lambda width: Space("dot", spaces.SAME),
        estimate=estimates.INNER_PRODUCT,
        has_postings=True,
    ),
    "haversine": Definition(
        formulas.haversine,
        check=metric_checks.check_radians,
        space=lambda width: spaces.chord_space(),
        tree="kd_tree",
        cost=lambda width: 60,
    ),
    "hamming": Definition(
        formulas.hamming,
        space=lambda width: Space("count", Reach(LINEAR, width * ROUNDING, 0.0)),
        tree="ball_tree",
    ),
    "canberra": Definition(
        formulas.canberra, allows_sparse=True, tree="ball_tree", cost=lambda width: 2
    ),
    "braycurtis": Definition(formulas.bray_curtis, allows_sparse=True),
    "nan_euclidean": Definition(formulas.nan_euclidean, allows_nan=True),
    "jaccard": Definition(boolean.jaccard, tree="ball_tree"),
    "dice": Definition(boolean.dice),
    "rogerstanimoto": Definition(
        boolean.rogers_tanimoto, aliases=("sokalmichener",), tree="ball_tree"
    ),
    "russellrao": Definition(boolean.russell_rao, tree="ball_tree"),
    "sokalsneath": Definition(boolean.sokal_sneath, tree="ball_tree"),
    "yule": Definition(boolean.yule),
    "precomputed": Definition(formulas.precomputed, check=metric_checks.check_distances),
    "pyfunc": Definition(
        None, allows_sparse=True, may_be_negative=True, tree="ball_tree", cost=lambda width: 6
    ),
}

ALIASES = {alias: name for name, row in METRICS.items() for alias in row.aliases}
BY_ANY_NAME = {**METRICS, **{alias: METRICS[name] for alias, name in ALIASES.items()}}
NAMES = tuple(sorted(BY_ANY_NAME))


def allows_nan(metric: Any) -> bool:
    """For a metric as a user gives it, which may not be valid."""
    return isinstance(metric, str) and metric in BY_ANY_NAME and BY_ANY_NAME[metric].allows_nan
