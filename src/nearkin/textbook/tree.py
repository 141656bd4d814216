"""The classic kd-tree, with one point in each node, written to be read."""

import math
from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.search.checks import as_matrix, check_count
from nearkin.search.pairwise import distance

NO_NODE = -1
_SAMPLE = 9
_MAX_PRINTED = 200


def point_text(point: Any) -> str:
    return f"({', '.join(f'{value:.10g}' for value in point)})"


class Step(NamedTuple):
    """One move of a search. A node is known by its point's row number.

    "descend" enters the node. "backtrack" returns to it from the query's side, and measures its
    point. "improve" takes that point as one of the best. "prune" skips the node's far side, since
    the plane is farther than the best so far.
    """

    action: str
    node: int
    axis: int
    plane_distance: float
    best_distance: float  # of the k-th best so far; infinite until there are k
    best_indices: tuple[int, ...]
    distance: float | None = None  # of the node's own point, if this step measures it
    k: int = 1


@dataclass(frozen=True)
class Search:
    query: Array
    indices: Array
    points: Array
    distances: Array
    nodes_visited: int
    steps: list[Step]


class TextbookKDTree:
    """A kd-tree in which every node holds one point and splits its cell through it.

    Parameters
    ----------
    points : array-like of shape (rows, columns)
    axis : {"cycle", "variance"}, default="cycle"
        Split on each axis in turn, or on the one along which the node's points vary most.
    median : {"exact", "sampled"}, default="exact"
        The upper median of the node's points, or the median of nine drawn at random (seeded).

    Attributes
    ----------
    root : int
    left, right, axes : arrays
        By row number: each node's children (-1 for none) and its axis.

    Examples
    --------
    >>> from nearkin import TextbookKDTree
    >>> tree = TextbookKDTree([(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)])
    >>> print(tree)
    (7, 2) row 5, splits x
    ├─ < (5, 4) row 1, splits y
    │  ├─ < (2, 3) row 0
    │  └─ > (4, 7) row 3
    └─ > (9, 6) row 2, splits y
       └─ < (8, 1) row 4
    >>> tree.nearest((2, 4.5)).distances
    array([1.5])
    """

    def __init__(self, points: Any, axis: str = "cycle", median: str = "exact") -> None:
        if axis not in ("cycle", "variance") or median not in ("exact", "sampled"):
            raise ValueError('axis must be "cycle" or "variance", and median "exact" or "sampled"')
        self.points = np.array(as_matrix(points, "points"), np.float64)
        if not len(self.points):
            raise ValueError("points has no rows")
        self.left, self.right, self.axes = np.full((3, len(self.points)), NO_NODE)
        self._build(axis, median)

    def _build(self, axis: str, median: str) -> None:
        """Build a whole level at a time.

        Each axis is sorted once. In every one of these orders, a node's points lie in the same
        stretch, from ``starts`` to ``stops``, so its median is found by position.
        """
        count, width = self.points.shape
        orders = np.argsort(self.points.T, axis=1, kind="stable")
        starts, stops, depth, random = np.array([0]), np.array([count]), 0, np.random.default_rng(0)
        is_left, parents = np.array([True]), None
        home = np.zeros(count, np.int32)  # where each point's stretch starts
        while len(starts):
            sizes = stops - starts
            node_at = np.repeat(np.arange(len(starts)), sizes)
            places = np.arange(len(node_at)) + (stops - np.cumsum(sizes))[node_at]
            axes = np.full(len(starts), depth % width)
            if axis == "variance":
                axes = _most_varied(self.points[orders[0, places]], sizes)
            middles = (starts + stops) // 2
            if median == "sampled":
                drawn = random.integers(starts, stops, (_SAMPLE, len(starts)))
                middles = np.sort(drawn, axis=0)[_SAMPLE // 2]
            nodes = orders[axes, middles]
            self.axes[nodes] = axes
            if parents is None:
                self.root = int(nodes[0])
            else:
                self.left[parents[is_left]] = nodes[is_left]
                self.right[parents[~is_left]] = nodes[~is_left]
            # Send each point to its side. A stable sort by side keeps every order sorted.
            middle = middles[node_at]
            home[orders[axes[node_at], places]] = np.where(
                places < middle, starts[node_at], middle + (places > middle)
            )
            for order in orders:
                order[:] = order[np.argsort(home[order], kind="stable")]
            starts, stops = np.c_[starts, middles + 1].ravel(), np.c_[middles, stops].ravel()
            is_used = starts < stops
            parents = np.repeat(nodes, 2)[is_used]
            is_left = np.tile([True, False], len(nodes))[is_used]
            starts, stops, depth = starts[is_used], stops[is_used], depth + 1

    def __len__(self) -> int:
        return len(self.points)

    def children(self, node: int) -> list[int]:
        return [int(child) for child in (self.left[node], self.right[node]) if child != NO_NODE]

    def axis_name(self, axis: int) -> str:
        return "xyz"[axis] if self.points.shape[1] <= 3 else f"axis {axis}"

    def preorder(self) -> Iterator[tuple[float, ...]]:
        """Each node's point, then those on its left, then those on its right."""
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            yield tuple(self.points[node].tolist())
            waiting += reversed(self.children(node))

    def _lines(self, node: int, branch: str, indent: str) -> Iterator[str]:
        children = self.children(node)
        splits = f", splits {self.axis_name(self.axes[node])}" * bool(children)
        yield f"{branch}{point_text(self.points[node])} row {node}{splits}"
        for child in children:
            fork, rail = ("└─", "   ") if child == children[-1] else ("├─", "│  ")
            yield from self._lines(
                child, f"{indent}{fork} {'<' if child == self.left[node] else '>'} ", indent + rail
            )

    def __str__(self) -> str:
        lines = [
            line
            for line, _ in zip(self._lines(self.root, "", ""), range(_MAX_PRINTED), strict=False)
        ]
        return "\n".join(
            lines + [f"... and {len(self) - len(lines):,} more"] * (len(self) > len(lines))
        )

    def nearest(self, point: Any, k: int = 1) -> Search:
        """Find the k nearest points, by (distance, row number), and keep every step."""
        query = as_matrix([point], "point", self.points.shape[1])[0].astype(np.float64)
        if check_count(k, "k") > len(self):
            raise ValueError(f"k is {k}, but the tree has only {len(self)} points")
        best: list[tuple[float, int]] = []
        steps: list[Step] = []

        def worst() -> float:
            return best[-1][0] if len(best) == k else math.inf

        def visit(node: int) -> None:
            axis = int(self.axes[node])
            offset = float(query[axis] - self.points[node, axis])
            near, far = (self.left[node], self.right[node])[:: 1 if offset < 0 else -1]

            candidate = (distance(query, self.points[node]), node)

            def note(action: str, is_measured: bool = False) -> None:
                rows, measured = (
                    tuple(row for _, row in best),
                    candidate[0] if is_measured else None,
                )
                steps.append(Step(action, node, axis, abs(offset), worst(), rows, measured, k))

            note("descend", is_measured=near == NO_NODE)
            if near != NO_NODE:
                visit(int(near))
                note("backtrack", is_measured=True)
            if len(best) < k or candidate < best[-1]:
                insort(best, candidate)
                del best[k:]
                note("improve", is_measured=True)
            if far == NO_NODE:
                return
            if abs(offset) <= worst():  # a tie may hide a lower row number
                visit(int(far))
            else:
                note("prune")

        visit(self.root)
        distances, indices = map(np.array, zip(*best, strict=True))
        visited = sum(step.action == "descend" for step in steps)
        return Search(query, indices, self.points[indices], distances, visited, steps)

    def far_child(self, node: int, query: Array) -> int:
        """The child on the other side of the node's plane."""
        is_left = query[self.axes[node]] < self.points[node, self.axes[node]]
        return int(self.right[node] if is_left else self.left[node])

    def describe(self, step: Step) -> str:
        k = step.k
        ending = "th" if k % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(k % 10, "th")
        best = "none" if step.best_distance == math.inf else f"{step.best_distance:.4g}"
        rank = "best" if k == 1 else f"{k}{ending} best"
        measured = "" if step.distance is None else f"at {step.distance:.4g}, "
        return (
            f"{step.action:<9} {point_text(self.points[step.node])} row {step.node}: {measured}"
            f"{step.plane_distance:.4g} from its {self.axis_name(step.axis)} plane, "
            f"{rank} so far {best}"
        )


def _most_varied(points: Array, sizes: Array) -> Array:
    firsts = np.cumsum(sizes) - sizes
    centred = points - np.repeat(np.add.reduceat(points, firsts) / sizes[:, None], sizes, axis=0)
    return np.add.reduceat(centred**2, firsts).argmax(axis=1)
