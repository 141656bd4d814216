"""A test's outcome in plain sentences, for the terminal and the report."""

from functools import partial
from typing import Any

from nearkin.columns.notes import listed

_RARE_SHARE = 0.35
_COMPARISONS = {
    "better": "That is better than",
    "unclear": "That is not clearly different from",
    "worse": "That is worse than",
}


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 or share > 0.995 else f"{share:.0%}"


def _figure(summary: dict[str, Any], value: float) -> str:
    if summary["score"] != "rmse":
        return _percent(value)
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"


def _new_rows(split: dict[str, Any]) -> str:
    return {
        "groups": f"rows with a new {split['column']!r}",
        "time": f"the latest rows by {split['column']!r}",
        "runs": "new stretches of the table",
        "copies": "rows that are no copy of a training row",
        "first rows": "rows held out in the table's order",
        "test table": "the test table",
    }.get(split["kind"], "new rows")


def _headline(summary: dict[str, Any]) -> str:
    figure, name = partial(_figure, summary), summary["score"]
    value, (low, high) = figure(summary[name]), map(figure, summary["interval"])
    baseline, target = figure(summary[f"baseline_{name}"]), repr(summary["target"])
    if name == "rmse":
        outcome = f"misses {target} by about {value}"
        other = f"always answering the mean, which misses by {baseline}"
    else:
        alike = ", counting each class alike" * (name != "error_rate")
        outcome = f"gets {target} wrong {value} of the time{alike}"
        other = (
            f"always answering {summary['baseline_class']!r}, which is wrong {baseline} of the time"
        )
    comparison = _COMPARISONS[summary["against_baseline"]]
    rows = _new_rows(summary["split"])
    return f"On {rows}, kNN {outcome} (95% sure: {low} to {high}). {comparison} {other}."


def _about_split(summary: dict[str, Any]) -> str | None:
    split, shuffled = summary["split"], summary.get("shuffled")
    column = repr(split["column"])
    reason, related = {
        "groups": (
            f"Several rows share each {column}",
            f"more rows with a {column} that the model knows",
        ),
        "time": (f"Rows that are close in {column} are alike", "filling gaps between known dates"),
        "runs": ("Rows are like the rows next to them", "filling gaps between known rows"),
        "copies": ("Many rows are copies of each other", "rows that may repeat known ones"),
    }.get(split["kind"], (None, None))
    remedy = "took the latest rows" if split["kind"] == "time" else "kept such rows together"
    sentences = [f"{reason}, so the test {remedy}."] if split["found"] else []
    if shuffled:
        value = _figure(summary, shuffled[summary["score"]])
        sentences.append(f"A shuffled test says {value}, but that holds only for {related}.")
    return (
        " ".join([*sentences, "--shuffle tests that way." if shuffled else "--shuffle mixes them."])
        if sentences
        else None
    )


def _about_rare_class(summary: dict[str, Any]) -> str | None:
    recall = summary.get("recall")
    if recall is None or recall >= 0.5 or summary["rare_share"] > _RARE_SHARE:
        return None
    balanced = "train with --balanced, or " * (summary["score"] == "error_rate")
    return (
        f"It misses {1 - recall:.0%} of the rows that are {summary['rare_class']!r}. To find "
        f"more, at the cost of more false alarms, {balanced}predict with a lower --threshold, "
        f"such as {summary['rare_share']:.1g}."
    )


def _about_leaks(summary: dict[str, Any]) -> str | None:
    if not (names := summary["leaks"]):
        return None
    subject = f"{'Each of ' * (len(names) > 1)}{listed(list(map(repr, names)))}"
    return (
        f"{subject} alone all but gives {summary['target']!r} away. If it will not be known "
        "in time for a prediction, leave it out with --ignore."
    )


def verdict(summary: dict[str, Any]) -> list[str]:
    """The headline, and then whatever a user should know before trusting it."""
    more = (about(summary) for about in (_about_leaks, _about_split, _about_rare_class))
    return [_headline(summary), *filter(None, more)]


def two_class_facts(summary: dict[str, Any]) -> dict[str, str]:
    if "rare_class" not in summary:
        return {}
    rare = repr(summary["rare_class"])
    facts = {
        f"Recall (rows of {rare} that are found)": (summary["recall"], ".1%"),
        f"Precision (answers of {rare} that are right)": (summary["precision"], ".1%"),
        "AUC (0.5 is chance, 1 is perfect)": (summary["auc"], ".3f"),
    }
    return {
        name: "-" if value is None else format(value, form) for name, (value, form) in facts.items()
    }


def interval_words(summary: dict[str, Any]) -> str | None:
    coverage = summary.get("coverage_at_90")
    return (
        None
        if coverage is None
        else f"90% intervals (predict --interval 0.9) held for {coverage:.0%} of the tested rows."
    )
