"""``evaluate`` and ``train``, from a table's path to the files that they write."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.cells import Distinct
from nearkin.columns.notes import listed
from nearkin.files.models import save
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import passed_columns, passed_names
from nearkin.files.safe_output import check_output
from nearkin.files.writing import check_table_output, write_table
from nearkin.learn.auto.base import AutoKNN
from nearkin.workflows import reports
from nearkin.workflows.datasets import Dataset, TargetOptions, load_dataset, load_test_table
from nearkin.workflows.evaluation import (
    MAX_LISTED_CLASSES,
    Evaluation,
    ModelOptions,
    choices_of,
    evaluate,
    fit,
    tested_on,
)
from nearkin.workflows.leaks import find_leaks
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.scores import calibration_of, scores_of
from nearkin.workflows.splits import (
    SHUFFLED,
    TEST_TABLE,
    Split,
    SplitOptions,
    choose_split,
    sized,
)
from nearkin.workflows.verdict import verdict

_CLEARLY = 0.85  # a shuffled test's error, as a share of the cautious one's, to be worth telling
_MIN_CLASS_ROWS = 5
_MAX_CALIBRATED = 10_000


@dataclass(frozen=True)
class Task:
    table: Path
    reading: ReadOptions = field(default_factory=ReadOptions)
    roles: RoleOptions = field(default_factory=RoleOptions)
    target: TargetOptions = field(default_factory=TargetOptions)
    model: ModelOptions = field(default_factory=ModelOptions)
    split: SplitOptions = field(default_factory=SplitOptions)


class Outputs(NamedTuple):
    model: Path | None = None  # without one, no model of all the rows is made
    predictions: Path | None = None
    report: Path | None = None


def _check(task: Task, outputs: Outputs) -> None:
    inputs = [task.table, task.split.test]
    check_output(outputs.model, [*inputs, outputs.predictions, outputs.report])
    check_table_output(outputs.predictions, inputs)
    reports.check_report(outputs.report, [*inputs, outputs.predictions])


def _on_test_table(task: Task, dataset: Dataset, split: Split) -> Evaluation:
    assert task.split.test is not None
    model = fit(dataset, task.model, split)
    asked = load_test_table(task.split.test, task.reading, dataset, model, task.target.labels)
    rounds = [(model, np.arange(len(dataset.y)), np.arange(len(asked.y)))]
    return tested_on(dataset, asked, Split(TEST_TABLE), rounds)


def _shuffled_scores(
    task: Task, dataset: Dataset, cautious: dict[str, Any], show: Callable[[str], None]
) -> dict[str, Any]:
    """What a shuffled test says, if that is clearly better."""
    split = Split(SHUFFLED)
    sizes = sized(task.split, split, len(dataset.y), is_training=True)
    scores = scores_of(evaluate(dataset, task.model, split, sizes, show), task.model.balanced)
    name = scores["score"]
    is_better = scores[name] < _CLEARLY * cautious[name] and scores["interval"][1] < cautious[name]
    return {"shuffled": scores} if is_better else {}


def _write_predictions(path: Path, result: Evaluation) -> None:
    asked, rows = result.asked, result.tested
    names, columns = passed_names(asked.table, []), passed_columns(asked.table)
    added = {"predicted": result.predicted, "actual": result.actual}
    if (probabilities := result.probabilities) is not None:
        titles = [f"probability_{label}" for label in result.classes]
        added |= zip(
            titles if len(titles) <= MAX_LISTED_CLASSES else ["probability"],
            probabilities.T.copy(),
            strict=True,
        )
    ids = [p for p in asked.id_positions if asked.table.names[p].casefold() not in ("row", *added)]
    piece = [asked.row_numbers[rows], *(columns[p].take(rows) for p in ids), *added.values()]
    write_table(path, ["row", *(names[p] for p in ids), *added], [piece])


def _final_model(task: Task, split: Split, result: Evaluation) -> AutoKNN:
    """A model of all the rows, which knows the table's layout, its ids and the test's errors."""
    dataset = result.dataset
    model = copy.copy(result.model) if task.split.test else fit(dataset, task.model, split)
    kept, parts = model.sample_indices_, model.parts()
    parts = replace(parts, rows=dataset.row_numbers[kept], table=dataset.layout())
    if names := dataset.id_positions:
        distinct = Distinct.of(dataset.table.columns[names[0]])
        parts = replace(parts, ids=distinct.objects(distinct.texts.to_pylist())[kept])
    if not dataset.has_classes:
        step = len(result.tested) // _MAX_CALIBRATED + 1
        parts = replace(parts, calibration=calibration_of(result).take(slice(None, None, step)))
    return model.restore(parts)


def _scarce_classes(y: Array) -> list[str]:
    classes, counts = np.unique(y, return_counts=True)
    names = listed(list(map(repr, classes[counts < _MIN_CLASS_ROWS].tolist())))
    notice = (
        f"--balanced counts each class alike, even those with under {_MIN_CLASS_ROWS} rows, which "
        f"are hard to predict and can decide the score: {names}"
    )
    return [notice] if counts.min() < _MIN_CLASS_ROWS else []


def run(
    task: Task,
    outputs: Outputs,
    show: Callable[[str], None] = lambda step: None,
    notice: Callable[..., None] = lambda *texts: None,
) -> dict[str, Any]:
    """Test a model, write what is asked for, and return the summary."""
    _check(task, outputs)
    roles = replace(task.roles, group=task.split.group)
    dataset = load_dataset(task.table, task.reading, roles, task.target)
    notice(*dataset.notices)
    if task.model.balanced and dataset.has_classes:
        notice(*_scarce_classes(dataset.y))
    split = choose_split(dataset, task.split, task.reading)
    if task.split.test:
        show(f"Testing on {task.split.test}")
        result = _on_test_table(task, dataset, split)
        notice(*result.asked.notices)
    else:
        sizes = sized(task.split, split, len(dataset.y), is_training=outputs.model is not None)
        result = evaluate(dataset, task.model, split, sizes, show)
    scores = scores_of(result, task.model.balanced)
    if result.split.keys is not None:
        scores |= _shuffled_scores(task, dataset, scores, show)
    model = result.model
    more: dict[str, Any] = {"choices_by_fold": result.choices} if len(result.choices) > 1 else {}
    if outputs.model is not None:
        show("Learning from all the rows")
        model, more = _final_model(task, split, result), {"model": str(outputs.model)}
        save(model, outputs.model)
    leaks = find_leaks(dataset, split)
    summary = {
        **dataset.describe(),
        **choices_of(model),
        "split": result.split.describe(),
        **scores,
        "leaks": leaks,
        **more,
    }
    summary = {"verdict": verdict(summary), **summary}
    if outputs.predictions is not None:
        _write_predictions(outputs.predictions, result)
    if outputs.report is not None:
        show("Drawing the report")
        reports.write_evaluation(outputs.report, result, summary, model)
    return summary
