"""Scores and weights."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier

from nearkin.plot import style

_MAX_CONFUSED, _MAX_COUNTED, _MAX_BARS, _MAX_DOTS = 40, 14, 25, 5000
_SCORE_NAMES = {
    "inertia": "inertia",
    "elbow": "elbow: depth below the chord",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "silhouette": "silhouette",
    "bic": "BIC (lower is better)",
    "aic": "AIC (lower is better)",
    "jump": "jump",
    "prediction_strength": "prediction strength",
}


def _curve(ax: Any, ks: Any, values: Any, index: int = 0) -> Any:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax.plot(ks, values, markersize=4, **style.look(index))[0]


def error_by_k(model: Any, ax: Any = None) -> Any:
    """The error, or other score, for each k of a fitted ``KNeighborsClassifierCV`` or regressor."""
    ax, results = style.axes(ax), model.cv_results_
    is_error = is_classifier(model) and model.scoring in (None, "accuracy")
    ks = results["param_n_neighbors"]
    values = 1 - results["mean_test_score"] if is_error else results["mean_test_score"]
    weightings, lines = list(dict.fromkeys(results["param_weights"])), []
    for index, weights in enumerate(weightings):
        chosen = np.flatnonzero([one == weights for one in results["param_weights"]])
        chosen = chosen[np.argsort(ks[chosen])]
        lines.append(_curve(ax, ks[chosen], values[chosen], index))
    if len(lines) > 1:
        style.legend(ax, lines, [getattr(weights, "__name__", weights) for weights in weightings])
    ax.axvline(model.n_neighbors_, color=style.GREY, linestyle="--")
    score = model.scoring if isinstance(model.scoring, str) else "score" if model.scoring else "R²"
    ax.set(
        xlabel="k",
        ylabel="error rate" if is_error else score,
        title=f"Best: k = {model.n_neighbors_}",
    )
    return ax


def confusion(actual: Any, predicted: Any, ax: Any = None) -> Any:
    """Counts of actual against predicted, shaded by their share of the actual class.

    Of more than 40 classes, the commonest are shown.
    """
    ax = style.axes(ax)
    classes, codes, sizes = np.unique(
        np.concatenate([actual, predicted]), return_inverse=True, return_counts=True
    )
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_CONFUSED])
    places = np.full(len(classes), -1)
    places[shown] = np.arange(len(shown))
    rows, columns = places[codes].reshape(2, -1)
    counts = np.zeros((len(shown), len(shown)), int)
    np.add.at(
        counts, (rows[(rows >= 0) & (columns >= 0)], columns[(rows >= 0) & (columns >= 0)]), 1
    )
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root shows rare mistakes
    for (row, column), count in np.ndenumerate(counts) if len(shown) <= _MAX_COUNTED else ():
        ax.text(
            column,
            row,
            f"{count:,}",
            ha="center",
            va="center",
            color="white" if shares[row, column] > 0.35 else style.INK,
        )
    labels = list(map(style.short, classes[shown]))
    text = {**style.plain(), "fontsize": 10 if len(shown) <= _MAX_COUNTED else 7}
    slant = {"rotation": 35, "ha": "right"} if sum(map(len, labels)) > 40 else {}
    ax.set_xticks(range(len(labels)), labels, **text, **slant)
    ax.set_yticks(range(len(labels)), labels, **text)
    ax.set(xlabel="predicted", ylabel="actual")
    return ax


def predicted_and_actual(actual: Any, predicted: Any, ax: Any = None) -> Any:
    """A regression's answers against the truth."""
    ax, step = style.axes(ax), len(actual) // _MAX_DOTS + 1
    actual, predicted = np.asarray(actual)[::step], np.asarray(predicted)[::step]
    ax.scatter(
        actual,
        predicted,
        s=10,
        alpha=0.5,
        linewidths=0,
        color=style.BLUE,
        rasterized=len(actual) > 1000,
    )
    ax.axline((actual.mean(), actual.mean()), slope=1, color=style.GREY, linestyle="--")
    ax.set(xlabel="actual", ylabel="predicted")
    return ax


def precision_and_recall(is_actual: Any, probabilities: Any, ax: Any = None) -> Any:
    """A class's precision and recall at each threshold on its probability, with a few marked."""
    from sklearn.metrics import precision_recall_curve

    ax = style.axes(ax)
    precision, recall, cuts = precision_recall_curve(is_actual, probabilities)
    step = len(cuts) // _MAX_DOTS + 1
    ax.plot(recall[:-1:step], precision[:-1:step], color=style.BLUE, marker=".", markersize=3)
    marked = {int(np.searchsorted(cuts, cut)): cut for cut in (0.05, 0.1, 0.25, 0.75, 0.5)}
    for place, cut in marked.items():
        if place < len(cuts):
            ax.plot(recall[place], precision[place], "o", color=style.INK, markersize=5)
            ax.annotate(
                f"{cut:g}", (recall[place], precision[place]), (5, 5), textcoords="offset points"
            )
    ax.axhline(np.mean(is_actual), color=style.GREY, linestyle="--")
    ax.set(xlim=(0, 1.05), ylim=(0, 1.08))
    ax.set(
        xlabel="recall: the share that is found",
        ylabel="precision: the share of finds that are right",
    )
    return ax


def feature_weights(model: Any, names: Any = None, ax: Any = None) -> Any:
    """The 25 largest of a fitted model's ``feature_weights_``, or of an array of weights."""
    ax, weights = style.axes(ax), np.asarray(getattr(model, "feature_weights_", model))
    if names is None:
        names = getattr(model, "feature_names_in_", [f"x{index}" for index in range(len(weights))])
    shown = np.argsort(-weights, kind="stable")[:_MAX_BARS][::-1]
    ax.barh(range(len(shown)), weights[shown], color=style.BLUE)
    ax.set_yticks(
        range(len(shown)), [style.short(names[index]) for index in shown], **style.plain()
    )
    ax.set_xlabel("weight")
    return ax


def cluster_scores(choice: Any, method: str | None = None, ax: Any = None) -> Any:
    """The curves from ``choose_clusters``, with a ring at each method's pick.

    One ``method`` (or "inertia") is in its own units. By default all are shown, each stretched
    from its worst to its best.
    """
    if method not in (None, *_SCORE_NAMES):
        raise ValueError(f"method must be one of {', '.join(_SCORE_NAMES)}; got {method!r}")
    ax, ks, lines = style.axes(ax), choice.scores["k"], []
    for index, name in enumerate([method] if method else choice.picks):
        values = np.where(np.isfinite(choice.scores[name]), choice.scores[name], np.nan)
        if not method and np.isfinite(values).any():
            values = values * (-1 if "lower" in _SCORE_NAMES[name] else 1)
            values = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
        lines.append(_curve(ax, ks, values, index + (index == 6)))  # yellow is too faint for a line
        is_picked = ks == choice.picks.get(name, choice.picks["elbow"])
        ax.scatter(
            ks[is_picked],
            values[is_picked],
            s=140,
            facecolors="none",
            edgecolors=lines[-1].get_color(),
        )
    if not method:
        style.legend(
            ax,
            lines,
            [_SCORE_NAMES[name].partition(" (")[0].partition(":")[0] for name in choice.picks],
        )
    ax.axvline(choice.best, color=style.GREY, linestyle="--")
    ax.set(
        xlabel="clusters", ylabel=_SCORE_NAMES[method] if method else "score, from worst to best"
    )
    return ax
