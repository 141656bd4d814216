"""What was read, chosen and scored, in words."""

from collections import Counter
from typing import Any

from nearkin.cli.printing import say, show_table
from nearkin.workflows.verdict import interval_words, two_class_facts
from nearkin.workflows.wording import columns_by_role, model_words, regression_table

_MAX_NAMED, _MAX_CONFUSED = 20, 30


def show_columns(summary: dict[str, Any]) -> None:
    header = (
        "" if summary["header"] else ", with no header (if the first row has names, add --header)"
    )
    say(f"Read {summary['rows']:,} rows and {len(summary['columns'])} columns{header}:")
    for role, names in columns_by_role(summary).items():
        say(f"  {role}: {names}")


def show_settings(summary: dict[str, Any]) -> None:
    say()
    say(f"Target: {summary['target']} ({summary['task']})")
    show_columns(summary)
    counts = Counter(map(model_words, summary.get("choices_by_fold", [summary])))
    for words, count in counts.most_common(_MAX_NAMED):
        say(
            f"Model: {words}" + (f" ({count} of {counts.total()} folds)" if len(counts) > 1 else "")
        )


def show_test(summary: dict[str, Any]) -> None:
    for paragraph in summary["verdict"]:
        say(paragraph)
        say()
    how = f"in {summary['folds']} folds" if summary["folds"] > 1 else "held out"
    if summary["task"] == "regression":
        say(f"Tested, on {summary['tested']:,} rows {how}:")
        show_table(regression_table(summary))
        if words := interval_words(summary):
            say(words)
        return
    say(
        f"Tested: {summary['errors']} error{'s' * (summary['errors'] != 1)} of "
        f"{summary['tested']} {how}, an error rate of {summary['error_rate']:.1%}"
    )
    say(f"Baseline (always the majority class): {summary['baseline_error_rate']:.1%}")
    say(f"Balanced accuracy: {summary['balanced_accuracy']:.1%}")
    if summary["log_loss"] is not None:
        say(f"Log loss of the probabilities: {summary['log_loss']:.3f}")
    for name, value in two_class_facts(summary).items():
        say(f"{name}: {value}")


def show_confusion(summary: dict[str, Any]) -> None:
    classes = summary.get("classes", [])
    if not 0 < len(classes) <= _MAX_CONFUSED:
        return
    say("Confusion matrix (rows: actual, columns: predicted):")
    is_short = sum(map(len, classes)) <= 60
    heads = classes if is_short else [f"({index})" for index in range(1, len(classes) + 1)]
    sides = (
        classes
        if is_short
        else [f"{head} {label}" for head, label in zip(heads, classes, strict=True)]
    )
    show_table(
        [
            ["", *heads],
            *([side, *row] for side, row in zip(sides, summary["confusion"], strict=True)),
        ]
    )
