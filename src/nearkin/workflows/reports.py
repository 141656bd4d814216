"""What goes into the HTML reports. Matplotlib loads only when one is asked for."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.files.safe_output import check_output
from nearkin.workflows import wording
from nearkin.workflows.verdict import interval_words, two_class_facts

if TYPE_CHECKING:
    from nearkin.learn.auto.base import AutoKNN
    from nearkin.workflows.clustering import Clusters
    from nearkin.workflows.datasets import Dataset
    from nearkin.workflows.evaluation import Evaluation

_MAX_MISTAKES, _MAX_NEIGHBORS, _MAX_COLUMNS, _MAX_CHARACTERS = 8, 5, 10, 160
_MAX_EXAMINED, _MAX_PLOTTED = 5000, 10_000


def check_report(path: Path | None, inputs: list[Path | None]) -> None:
    check_output(path, inputs)
    if path is not None:
        import_module("nearkin.plot")  # says what to install, before any work is done


def _read_facts(source: str, summary: dict[str, Any]) -> dict[str, Any]:
    return {
        "file": Path(source).name,
        "rows": f"{summary['rows']:,}",
        **wording.columns_by_role(summary),
    }


def _worst_mistakes(result: Evaluation) -> list[Any]:
    """A table for each: the row, then its nearest neighbours in the first round."""
    dataset, asked, model, tested = result.dataset, result.asked, result.model, result.first_tested
    predicted = result.predicted[np.searchsorted(result.tested, tested)]
    misses = (
        (predicted != asked.y[tested]) * 1.0
        if dataset.has_classes
        else np.abs(predicted - asked.y[tested])
    )
    order = np.argsort(-misses, kind="stable")[:_MAX_EXAMINED]
    tested, misses = tested[order][misses[order] > 0], misses[order]
    if not len(tested):
        return []
    why = model.explain(asked.features.columns.take(tested))
    if dataset.has_classes:
        misses = model.predict_proba(asked.features.columns.take(tested)).max(axis=1)

    def positions(source: Dataset) -> list[int]:
        return [source.target, *source.features.positions[:_MAX_COLUMNS]]

    def cells(source: Dataset, row: int) -> list[str]:
        values = (source.table.columns[position][row].as_py() for position in positions(source))
        return [str("" if value is None else value)[:_MAX_CHARACTERS] for value in values]

    tables = []
    for worst in np.argsort(-misses[: len(tested)], kind="stable")[:_MAX_MISTAKES]:
        row, answer = tested[worst], why.predictions[worst]
        title = (
            f"row {asked.row_numbers[row]}: predicted "
            f"{answer if dataset.has_classes else wording.number(answer)}"
        )
        heads = ["distance", "share", "adjustment"][: 2 + model.choices_["adjusted"]]
        table = [
            [title, *heads, *map(dataset.table.name, positions(dataset))],
            ["the row itself", *[""] * len(heads), *cells(asked, row)],
        ]
        for rank, other in enumerate(result.first_trained[why.indices[worst, :_MAX_NEIGHBORS]]):
            measures = [
                wording.number(why.distances[worst, rank]),
                f"{why.shares[worst, rank]:.0%}",
                wording.signed(why.adjustments[worst, rank]),
            ][: len(heads)]
            table.append(
                [f"neighbour: row {dataset.row_numbers[other]}", *measures, *cells(dataset, other)]
            )
        tables.append(table)
    return tables


def write_evaluation(
    path: Path, result: Evaluation, summary: dict[str, Any], model: AutoKNN
) -> None:
    from nearkin import plot
    from nearkin.plot.report import Section, write_page
    from nearkin.workflows.scores import rare_probabilities

    dataset = result.dataset
    facts = {"Tested rows": f"{summary['tested']:,}", "Rounds": summary["folds"]}
    figures: dict[str, Any] = {
        "Each column's share of the distance": partial(plot.feature_weights, model)
    }
    rows = np.arange(0, len(dataset.y), len(dataset.y) // _MAX_PLOTTED + 1)
    if isinstance(points := model.points(dataset.features.columns.take(rows)), np.ndarray):
        y = dataset.y[rows] if dataset.has_classes else dataset.y[rows].astype(float)
        figures["The rows as the model sees them"] = partial(
            plot.samples, points, y, names=["first axis", "second axis"]
        )
    if dataset.has_classes:
        facts["Errors"] = f"{summary['errors']:,} ({summary['error_rate']:.1%})"
        facts["Baseline (always the majority class)"] = f"{summary['baseline_error_rate']:.1%}"
        facts["Balanced accuracy"] = f"{summary['balanced_accuracy']:.1%}"
    facts |= two_class_facts(summary)
    draw = partial(
        plot.confusion if dataset.has_classes else plot.predicted_and_actual,
        result.actual,
        result.predicted,
    )
    scored: dict[str, Any] = {"Predicted and actual": draw}
    if summary.get("auc") is not None:
        is_rare, caption = (
            result.actual == summary["rare_class"],
            f"Finding {summary['rare_class']!r}",
        )
        curve = partial(plot.precision_and_recall, is_rare, rare_probabilities(result))
        scored[f"{caption}, with some values of predict --threshold marked"] = curve
    tables: list[Any] = [] if dataset.has_classes else [wording.regression_table(summary)]
    mistakes = _worst_mistakes(result)
    note = (
        "The surest wrong answers, or the farthest, with their "
        "nearest neighbours. Rows count from 0."
    )
    sections = [
        Section("Scores", interval_words(summary) or "", facts, scored, tables),
        Section(
            "What was read",
            " ".join(f"Note: {notice}." for notice in dataset.notices),
            _read_facts(dataset.table.source, summary),
        ),
        Section("What was chosen", wording.model_words(summary), figures=figures),
        Section("Worst mistakes", note if mistakes else "There were none.", tables=mistakes),
    ]
    write_page(
        path, f"Predicting {summary['target']} ({summary['task']})", sections, summary["verdict"]
    )


def write_clustering(path: Path, result: Clusters) -> None:
    from nearkin import plot
    from nearkin.plot.report import Section, write_page

    _, summary, notices = result.result
    scores, centres = wording.cluster_tables(summary)
    names = [f"{name}, scaled" for name in summary["clusters"][0]["center"]]
    names = names if len(names) == result.points.shape[1] else ["first axis", "second axis"]
    draw = partial(
        plot.clusters, result.points, result.labels, result.model.cluster_centers_, names=names
    )
    sections = [
        Section(
            "What was read",
            " ".join(f"Note: {notice}." for notice in notices),
            _read_facts(result.source, summary),
        ),
        Section(
            "Clusters",
            f"Scale: {summary['scale']}. Means and commonest values are in the table's own units.",
            {title: "; ".join(traits) for title, traits in wording.cluster_traits(summary).items()},
            {"Rows and centres": draw},
            [centres],
        ),
    ]
    if result.choice is not None:
        figures = {
            "All scores": partial(plot.cluster_scores, result.choice),
            "Inertia": partial(plot.cluster_scores, result.choice, "inertia"),
        }
        sections.append(Section("How many clusters", "", summary["picks"], dict(figures), [scores]))
    write_page(
        path,
        f"{summary['k']} clusters in {Path(result.source).name}",
        sections,
        [wording.structure_words(summary)],
    )
