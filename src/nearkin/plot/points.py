"""Rows in the plane: by class, by prediction or by cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from nearkin.arrays import Array
from nearkin.plot import style
from nearkin.search.checks import as_matrix

_MAX_DOTS, _MAX_CLASSES, _GRID = 10_000, 40, 250


class _Plane(NamedTuple):
    points: Array
    names: list[str]
    place: Callable[[Any], Array]  # puts other rows in the same plane


def _plane(X: Any, names: Any = None) -> _Plane:
    """Two columns as they are; more, on their first two principal axes."""
    rows = as_matrix(X, "X", allow_nan=True).astype(np.float64, copy=False)
    names = list(getattr(X, "columns", ["x", "y"]) if names is None else names)
    if rows.shape[1] <= 2:
        padding = ((0, 0), (0, 2 - rows.shape[1]))
        return _Plane(
            np.pad(rows, padding),
            [*names[: rows.shape[1]], ""][:2],
            lambda more: np.pad(np.asarray(more, float), padding),
        )
    from sklearn.utils.extmath import randomized_svd

    sample = rows[:: len(rows) // _MAX_DOTS + 1]
    centre = np.nanmean(sample, axis=0)
    directions = np.zeros((2, rows.shape[1]))
    found = randomized_svd(np.nan_to_num(sample - centre), 2, random_state=0)[2]
    directions[: len(found)] = found

    def place(more: Any) -> Array:
        return np.nan_to_num(np.asarray(more, float) - centre) @ directions.T

    return _Plane(place(rows), ["first principal axis", "second principal axis"], place)


def _is_amount(y: Array) -> bool:
    return y.dtype.kind == "f" and len(np.unique(y[:5000])) > _MAX_CLASSES // 2


def _scatter(ax: Any, plane: _Plane, y: Any, classes: Any = None) -> None:
    y, count = np.asarray(y), len(plane.points)
    if y.shape != (count,):
        raise ValueError(
            f"there must be one label for each of the {count} rows, got shape {y.shape}"
        )
    order = np.random.default_rng(0).permutation(count)
    dots = {
        "s": np.clip(12_000 / min(count, _MAX_DOTS), 3, 26),
        "linewidths": 0,
        "alpha": 0.8,
        "rasterized": count > 1000,
    }
    if classes is None and _is_amount(y):
        shown = order[:_MAX_DOTS]
        ax.figure.colorbar(
            ax.scatter(*plane.points[shown].T, c=y[shown], cmap="viridis", **dots), ax=ax
        )
    else:
        classes, handles = np.unique(y) if classes is None else classes, []
        codes = np.searchsorted(classes, y)[order]
        for code in range(len(classes)):
            members = order[codes == code]
            # Each class is thinned alike, but a rare one keeps enough rows to be seen.
            shown = members[: max(len(members) * _MAX_DOTS // count, 50)]
            handles.append(
                ax.scatter(
                    *plane.points[shown].T,
                    **style.look(code),
                    **dots,
                    zorder=2 - len(members) / count,
                )
            )
        if len(classes) <= _MAX_CLASSES:
            style.legend(ax, handles, list(classes))
            for handle in ax.get_legend().legend_handles:
                handle.set_sizes([36])
    ax.set_xlabel(style.short(plane.names[0]), **style.plain())
    ax.set_ylabel(style.short(plane.names[1]), **style.plain())


def samples(X: Any, y: Any, ax: Any = None, *, names: Any = None) -> Any:
    """Rows by class, or coloured by amount. More than two columns show on their principal axes."""
    ax = style.axes(ax)
    _scatter(ax, _plane(X, names), y)
    return ax


def _like(X: Any, rows: Array) -> Any:
    """Rows in the kind of frame that a model was fitted to, if it was."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return rows
    return nw.from_dict(
        dict(zip(frame.columns, rows.T, strict=True)), backend=frame.implementation
    ).to_native()


def decision_regions(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    """What a model that was fitted to two columns predicts all over the plane, under its rows."""
    if np.shape(X)[1:] != (2,):
        raise ValueError(
            f"decision regions need a model of 2 columns, and X has shape {np.shape(X)}"
        )
    ax, plane = style.axes(ax), _plane(X)
    low, high = np.nanmin(plane.points, axis=0), np.nanmax(plane.points, axis=0)
    margin = np.where(high > low, 0.05 * (high - low), 1)
    xs, ys = np.linspace(low - margin, high + margin, _GRID).T
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    predicted = model.predict(_like(X, grid)).reshape(_GRID, _GRID)
    if (classes := getattr(model, "classes_", None)) is not None:
        codes = np.searchsorted(classes, predicted)
        predicted = to_rgba_array(style.COLORS)[codes % len(style.COLORS)]
    ax.imshow(
        predicted,
        extent=(xs[0], xs[-1], ys[0], ys[-1]),
        origin="lower",
        aspect="auto",
        alpha=0.25,
        interpolation="nearest",
    )
    _scatter(ax, plane, y, classes)
    return ax


def neighbors(model: Any, X: Any, y: Any, query: Any, ax: Any = None) -> Any:
    """One query, joined to the neighbours that a model fitted to ``X`` and ``y`` asks."""
    ax, plane, row = style.axes(ax), _plane(X), np.asarray(query, float).reshape(1, -1)
    asked = _like(X, row)
    is_auto = hasattr(model, "explain")
    found = model.explain(asked).indices[0] if is_auto else model.kneighbors(asked)[1][0]
    _scatter(ax, plane, y)
    centre = plane.place(row)[0]
    ax.add_collection(
        LineCollection(
            [[centre, point] for point in plane.points[found]],
            colors=style.INK,
            linewidths=0.8,
            gid="links",
        )
    )
    ax.scatter(*plane.points[found].T, s=90, facecolors="none", edgecolors=style.INK, zorder=3)
    ax.scatter(*centre, s=170, marker="*", color=style.RED, edgecolors="white", zorder=4)
    if hasattr(model, "predict"):
        answer = model.predict(asked)[0]
        ax.set_title(
            f"Predicted: {style.short(f'{answer:.4g}' if isinstance(answer, float) else answer)}",
            **style.plain(),
        )
    return ax


def clusters(X: Any, labels: Any, centers: Any = None, ax: Any = None, *, names: Any = None) -> Any:
    """Rows by cluster, with a cross at each centre. ``labels`` may be a fitted k-means model."""
    if hasattr(labels, "cluster_centers_"):
        labels, centers = labels.labels_, labels.cluster_centers_
    ax, plane = style.axes(ax), _plane(X, names)
    _scatter(ax, plane, labels)
    if centers is not None:
        ax.scatter(
            *plane.place(centers).T,
            s=130,
            marker="X",
            color=style.INK,
            edgecolors="white",
            zorder=4,
            gid="centers",
        )
    return ax
