"""A test's scores, with 95% intervals that allow for rows that depend on each other."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from nearkin.arrays import Array
from nearkin.learn.auto.intervals import Calibration
from nearkin.workflows.evaluation import MAX_LISTED_CLASSES, Evaluation
from nearkin.workflows.splits import TIME
from nearkin.workflows.targets import mid_ranks, natural_order

_COVERAGE = 0.9  # of the prediction intervals that are tested


class _Mean(NamedTuple):
    value: float
    error: float  # its standard error
    factor: float  # of that, for a 95% interval


def _mean(values: Array, weights: Array, units: Array) -> _Mean:
    """A weighted mean, whose error comes from how the units differ."""
    count, weights = int(units.max()) + 1, weights / weights.sum()
    value = float((weights * values).sum())
    if count < 2:
        return _Mean(value, np.inf, 2.0)
    variance = (np.bincount(units, weights * (values - value)) ** 2).sum() * count / (count - 1)
    return _Mean(value, float(variance**0.5), float(stdtrit(count - 1, 0.975)))


def _rate_interval(is_wrong: Array, weights: Array, units: Array) -> list[float]:
    """Wilson's interval, for as many independent rows as would be this sure."""
    rate, error, factor = _mean(is_wrong, weights, units)
    count = weights.sum() ** 2 / (weights**2).sum()
    if error > 1e-12:
        count = max(min(count, rate * (1 - rate) / error**2), 1)
    centre = (rate + factor**2 / (2 * count)) / (1 + factor**2 / count)
    half = (
        factor
        * (rate * (1 - rate) / count + (factor / (2 * count)) ** 2) ** 0.5
        / (1 + factor**2 / count)
    )
    return [max(float(centre - half), 0.0), min(float(centre + half), 1.0)]


def _comparison(losses: Array, baseline_losses: Array, weights: Array, units: Array) -> str:
    gain, error, factor = _mean(baseline_losses - losses, weights, units)
    return "better" if gain > factor * error else "worse" if -gain > factor * error else "unclear"


def rare_class(result: Evaluation) -> Any:
    """Of two classes, the one with fewer training rows, or the second of equals. Else None."""
    classes = result.classes
    if not result.dataset.has_classes or len(classes) != 2:
        return None
    return classes.tolist()[
        int(2 * (result.dataset.y == classes[0]).sum() >= len(result.dataset.y))
    ]


def rare_probabilities(result: Evaluation) -> Array:
    return np.asarray(result.probabilities)[:, result.classes.tolist().index(rare_class(result))]


def _auc(is_rare: Array, probabilities: Array) -> float:
    """The Mann-Whitney statistic, as a share of the pairs."""
    count = int(is_rare.sum())
    above = mid_ranks(probabilities)[is_rare].mean() - (count + 1) / 2
    return float(above / (len(is_rare) - count))


def _two_class_scores(result: Evaluation) -> dict[str, Any]:
    if (rare := rare_class(result)) is None:
        return {}
    is_rare, is_called = result.actual == rare, result.predicted == rare
    found = (is_rare & is_called).sum()
    return {
        "auc": _auc(is_rare, rare_probabilities(result)) if 0 < is_rare.mean() < 1 else None,
        "rare_class": rare,
        "rare_share": float((result.dataset.y == rare).mean()),
        "precision": float(found / is_called.sum()) if is_called.any() else None,
        "recall": float(found / is_rare.sum()) if is_rare.any() else None,
    }


def _log_loss(result: Evaluation) -> float | None:
    """None if the probabilities were not kept, or an actual class had none."""
    probabilities, places = result.probabilities, result.classes.searchsorted(result.actual)
    if probabilities is None or len(result.classes) > MAX_LISTED_CLASSES:
        return None
    if not np.isin(result.actual, result.classes).all():
        return None
    given = probabilities[np.arange(len(places)), places]
    return abs(float(np.log(given).mean())) if given.all() else None


def _class_scores(result: Evaluation, is_balanced: bool) -> dict[str, Any]:
    classes, codes = np.unique(
        np.concatenate([result.actual, result.predicted]), return_inverse=True
    )
    (actual, predicted), units = np.split(codes, 2), result.units()
    is_wrong, is_baseline_wrong = (
        (actual != predicted) * 1.0,
        (result.baseline != result.actual) * 1.0,
    )
    equal, balanced = np.ones(len(actual)), 1 / np.bincount(actual)[actual]
    weights = balanced if is_balanced else equal
    order = natural_order(classes.tolist())
    scores = {
        "errors": int(is_wrong.sum()),
        "error_rate": float(is_wrong.mean()),
        "accuracy": float((actual == predicted).mean()),
        "balanced_accuracy": float(np.average(1 - is_wrong, weights=balanced)),
        "log_loss": _log_loss(result),
        "baseline_error_rate": float(is_baseline_wrong.mean()),
        "baseline_class": Counter(result.baseline.tolist()).most_common(1)[0][0],
        "score": "balanced_error_rate" if is_balanced else "error_rate",
        "interval": _rate_interval(is_wrong, weights, units),
        "against_baseline": _comparison(is_wrong, is_baseline_wrong, weights, units),
        **_two_class_scores(result),
        "classes": order,
    }
    if is_balanced:
        scores["balanced_error_rate"] = float(np.average(is_wrong, weights=balanced))
        scores["baseline_balanced_error_rate"] = float(
            np.average(is_baseline_wrong, weights=balanced)
        )
    if len(classes) <= MAX_LISTED_CLASSES:
        confusion = np.bincount(actual * len(classes) + predicted, minlength=len(classes) ** 2)
        places = np.searchsorted(classes, order)
        scores["confusion"] = confusion.reshape(len(classes), -1)[np.ix_(places, places)].tolist()
    return scores


def calibration_of(result: Evaluation) -> Calibration:
    return Calibration(result.actual - result.predicted, np.asarray(result.spreads))


def _coverage(result: Evaluation) -> float | None:
    """How often intervals hold, when each half of the tested rows sets those of the other."""
    whole, units = calibration_of(result), result.units()
    is_first = units < units.max() / 2 if result.split.kind == TIME else units % 2 == 0
    held = 0
    for half in (is_first, ~is_first):
        known, asked = whole.take(~half), whole.take(half)
        if not known.is_enough_for(_COVERAGE):
            return None
        below, above = known.bounds(asked.spreads, _COVERAGE)
        held += int(((below <= asked.errors) & (asked.errors <= above)).sum())
    return held / len(units)


def _amount_scores(result: Evaluation) -> dict[str, Any]:
    unit = (
        max(np.abs(result.dataset.y).max(), np.abs(result.actual).max()) or 1
    )  # keeps squares in range
    actual, scores, squares = result.actual / unit, dict[str, Any](), []
    for prefix, predicted in (("", result.predicted), ("baseline_", result.baseline)):
        errors = predicted / unit - actual
        squares.append(errors**2)
        scores[f"{prefix}rmse"] = float(np.sqrt(np.mean(errors**2)) * unit)
        scores[f"{prefix}mae"] = float(np.abs(errors).mean() * unit)
        scores[f"{prefix}r2"] = (
            float(1 - np.mean(errors**2) / actual.var()) if actual.var() else None
        )
    equal, units = np.ones(len(actual)), result.units()
    square, error, factor = _mean(squares[0], equal, units)
    # On the scale of logarithms, since squared errors are skewed.
    stretch = math.exp(min(factor * error / (2 * square), 10)) if square else 1.0
    return scores | {
        "score": "rmse",
        "interval": [scores["rmse"] / stretch, scores["rmse"] * stretch],
        "against_baseline": _comparison(squares[0], squares[1], equal, units),
        "coverage_at_90": _coverage(result),
    }


def scores_of(result: Evaluation, is_balanced: bool) -> dict[str, Any]:
    """``score`` names the one that ``interval`` and ``against_baseline`` are about."""
    scores = (
        _class_scores(result, is_balanced) if result.dataset.has_classes else _amount_scores(result)
    )
    return {"tested": len(result.tested), "folds": len(result.choices), **scores}
