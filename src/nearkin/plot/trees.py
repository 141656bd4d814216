"""Trees in the plane."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Circle, Rectangle

from nearkin.arrays import Array
from nearkin.kernels.tree.layout import CHILD
from nearkin.plot.style import BLUE, GREEN, GREY, INK, ORANGE, RED, axes
from nearkin.search.engines.trees import TreeEngine
from nearkin.search.index import Index
from nearkin.textbook.tree import NO_NODE, Search, Step, TextbookKDTree

_MAX_DEPTH, _MAX_NUMBERED, _MAX_DOTS, _MAX_SHAPES = 9, 40, 5000, 1200
MAX_FRAMES = 60


def _frame(tree: TextbookKDTree, search: Search | None) -> Array:
    """The corners of the drawing, as [low, high]."""
    if tree.points.shape[1] != 2:
        raise ValueError(
            f"only a tree of 2 columns can be drawn, and this has {tree.points.shape[1]}"
        )
    corners = [tree.points.min(axis=0), tree.points.max(axis=0)]
    if search is not None:
        corners += [search.query - search.distances[-1], search.query + search.distances[-1]]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    margin = 0.08 * (high - low).max() or 1
    return np.array([low - margin, high + margin])


def _child_cells(tree: TextbookKDTree, node: int, cell: Array) -> Iterator[tuple[int, Array]]:
    for child, corner in ((tree.left[node], 1), (tree.right[node], 0)):
        if child != NO_NODE:
            half = cell.copy()
            half[corner, tree.axes[node]] = tree.points[node, tree.axes[node]]
            yield int(child), half


def _dots(ax: Any, points: Array) -> None:
    shown = points[:: len(points) // _MAX_DOTS + 1]
    ax.scatter(
        *shown.T,
        s=np.clip(2000 / len(shown), 1, 28),
        color=INK if len(shown) < 300 else GREY,
        linewidths=0,
        zorder=2.5 if len(shown) < 300 else 1,
    )


def _draw_splits(ax: Any, tree: TextbookKDTree, frame: Array) -> None:
    level, lines, widths, colors = [(tree.root, frame)], [], [], []
    for depth in range(_MAX_DEPTH):
        for node, cell in level:
            line = cell.copy()
            line[:, tree.axes[node]] = tree.points[node, tree.axes[node]]
            lines.append(line)
            widths.append(2.8 * 0.72**depth)
            colors.append((BLUE, ORANGE)[tree.axes[node]])
        level = [pair for node, cell in level for pair in _child_cells(tree, node, cell)]
    ax.add_collection(LineCollection(lines, linewidths=widths, colors=colors, gid="splits"))
    _dots(ax, tree.points)
    for row, point in enumerate(tree.points if len(tree) <= _MAX_NUMBERED else ()):
        ax.annotate(str(row), point, xytext=(5, 5), textcoords="offset points")
    ax.set(xlim=frame[:, 0], ylim=frame[:, 1], aspect="equal", xlabel="x", ylabel="y")


def _draw_search(
    ax: Any, tree: TextbookKDTree, search: Search, steps: list[Step], frame: Array
) -> list[Any]:
    """The state after these steps. Returns what was drawn."""
    known, drawn, last = {tree.root: frame}, [], steps[-1]
    for step in steps:
        known.update(_child_cells(tree, step.node, known[step.node]))
        if step.action == "prune":
            low, high = known[tree.far_child(step.node, search.query)]
            drawn.append(
                ax.add_patch(
                    Rectangle(low, *(high - low), color=GREY, alpha=0.35, linewidth=0, gid="pruned")
                )
            )
    if last.best_distance < np.inf:
        circle = Circle(
            tuple(search.query),
            last.best_distance,
            fill=False,
            color=RED,
            linestyle="--",
            gid="radius",
            zorder=3,
        )
        drawn.append(ax.add_patch(circle))
    best = tree.points[list(last.best_indices)]
    drawn.append(
        ax.scatter(
            *best.T,
            s=130,
            facecolors="none",
            edgecolors=GREEN,
            linewidths=2,
            zorder=4,
            gid="neighbors",
        )
    )
    return [*drawn, ax.scatter(*search.query, s=150, marker="*", color=RED, zorder=5)]


def partition(tree: TextbookKDTree, query: Any = None, k: int = 1, ax: Any = None) -> Any:
    """The plane as a 2-D textbook tree cuts it, to nine levels, the deeper ones thinner.

    Up to 40 points show their row numbers. A query is a star, with a circle through its k-th
    neighbour; the cells that its search pruned are shaded.
    """
    search = None if query is None else tree.nearest(query, k)
    frame, ax = _frame(tree, search), axes(ax)
    _draw_splits(ax, tree, frame)
    if search is not None:
        _draw_search(ax, tree, search, search.steps, frame)
        ax.set_title(f"The search visited {search.nodes_visited:,} of {len(tree):,} nodes")
    return ax


def search_animation(tree: TextbookKDTree, query: Any, k: int = 1, ax: Any = None) -> FuncAnimation:
    """A frame per step of a search; of a long one, 60 of them. Keep the result, or ``save`` it."""
    search, drawn = tree.nearest(query, k), list[Any]()
    frame, ax = _frame(tree, search), axes(ax)
    _draw_splits(ax, tree, frame)

    def show(count: int) -> list[Any]:
        while drawn:
            drawn.pop().remove()
        step = search.steps[count - 1]
        drawn.extend(_draw_search(ax, tree, search, search.steps[:count], frame))
        drawn.append(
            ax.scatter(
                *tree.points[step.node],
                s=260,
                marker="s",
                facecolors="none",
                edgecolors=INK,
                zorder=6,
            )
        )
        ax.set_title(
            f"Step {count} of {len(search.steps)}: "
            + " ".join(tree.describe(step).split()).replace(": ", "\n"),
            fontsize=10,
        )
        return drawn

    counts = np.unique(np.linspace(1, len(search.steps), MAX_FRAMES).round().astype(int)).tolist()
    return FuncAnimation(ax.figure, show, counts, interval=1100)


def cells(tree: Index, ax: Any = None) -> Any:
    """The leaves of a 2-D ``KDTree`` or ``BallTree``; if they are many, an upper level."""
    engines = tree.engines()
    drawable = [
        e for e in engines if isinstance(e, TreeEngine) and e.has_lookup and e.tree.width == 2
    ]
    if len(drawable) < max(len(engines), 1) or any(
        e.shape == "ball" and e.norm != "l2" for e in drawable
    ):
        raise ValueError("cells draws a KDTree, or a Euclidean BallTree, of 2 columns")
    ax, shapes = axes(ax), list[Any]()
    for engine in drawable:
        children, bounds = engine.tree.links[:, CHILD], engine.tree.bounds
        slots = [(0, lane) for lane in np.flatnonzero(children[0])]
        while any(children[slot] > 0 for slot in slots):
            below = [
                [(children[s], lane) for lane in np.flatnonzero(children[children[s]])]
                if children[s] > 0
                else [s]
                for s in slots
            ]
            if sum(map(len, below)) > _MAX_SHAPES:
                break
            slots = [slot for group in below for slot in group]
        for x, y, a, b in (bounds[node, :, lane].tolist() for node, lane in slots):
            shapes.append(
                Rectangle((x, y), a - x, b - y) if engine.shape == "box" else Circle((x, y), a)
            )
        _dots(ax, engine.stored)
    ax.add_collection(
        PatchCollection(
            shapes, facecolors=(BLUE, 0.06), edgecolors=BLUE, linewidths=0.7, gid="cells"
        )
    )
    ax.set(aspect="equal", xlabel="x", ylabel="y")
    ax.autoscale_view()
    return ax
