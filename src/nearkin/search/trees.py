"""``KDTree`` and ``BallTree``, with scikit-learn's signatures."""

from typing import Any, ClassVar

from nearkin.arrays import Matrix, is_sparse
from nearkin.search.index import Index
from nearkin.search.metric_table import BY_ANY_NAME, NAMES


class _Tree(Index):
    valid_metrics: ClassVar[list[str]]
    _algorithm: ClassVar[str]

    def __init__(
        self,
        X: Any,
        leaf_size: int | None = None,
        metric: Any = "minkowski",
        *,
        n_jobs: int | None = None,
        **metric_params: Any,
    ) -> None:
        if is_sparse(X):
            raise TypeError(
                "Sparse data was passed, but dense data is required. Use nearkin.Index."
            )
        super().__init__(
            X,
            metric,
            algorithm=self._algorithm,
            leaf_size=leaf_size,
            n_jobs=n_jobs,
            **metric_params,
        )
        if not len(self):
            raise ValueError("X has no rows")

    @property
    def data(self) -> Matrix:
        """A copy of the rows, as float64."""
        return self.rows()[0].astype(float, copy=False)

    def query(  # type: ignore[override]
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
        *,
        where: Any = None,
    ) -> Any:
        """Find the k nearest rows: (distances, indices), or only the indices.

        The last three arguments choose a strategy in scikit-learn, and cannot change an answer
        here. Results are always sorted.
        """
        distances, indices = super().query(X, k, where=where)
        return (distances, indices) if return_distance else indices

    def query_radius(
        self,
        X: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
        *,
        where: Any = None,
    ) -> Any:
        """As ``Index.query_radius``, with scikit-learn's name for the queries."""
        return super().query_radius(X, r, return_distance, count_only, sort_results, where=where)


class KDTree(_Tree):
    """An ``Index`` that is always a kd-tree, as a drop-in for ``sklearn.neighbors.KDTree``.

    Examples
    --------
    >>> from nearkin import KDTree
    >>> KDTree([[2, 3], [5, 4], [9, 6]]).query([[5, 5]], k=2, return_distance=False)
    array([[1, 0]])
    """

    _algorithm = "kd_tree"
    valid_metrics: ClassVar[list[str]] = [
        name for name in NAMES if BY_ANY_NAME[name].tree == "kd_tree"
    ]


class BallTree(_Tree):
    """An ``Index`` that is a ball tree, as a drop-in for ``sklearn.neighbors.BallTree``.

    A callable metric must obey the triangle inequality. Named metrics that do not, such as
    Bray-Curtis and Dice, are scanned, because a tree would miss neighbours.
    """

    _algorithm = "ball_tree"
    valid_metrics: ClassVar[list[str]] = [name for name in NAMES if name != "precomputed"]
