import sys
from typing import Any

from nearkin.cli import printing
from nearkin.cli.options import Decimal, JsonFlag, ModelArgument
from nearkin.files.terminal import printable
from nearkin.workflows.wording import signed

EXAMPLE = "nearkin ask penguins.model"
_MAX_SHOWN_COLUMNS, _MAX_SHOWN_NEIGHBORS = 8, 15


def _prompt(question: Any, decimal: str | None) -> Any:
    while True:
        print(
            printable(f"{question.feature.name} ({question.hint}): "),
            end="",
            file=sys.stderr,
            flush=True,
        )
        line = sys.stdin.readline()
        if not sys.stdin.isatty() or not line:
            print(printable(line.strip()), file=sys.stderr)
        if not line:
            raise ValueError(
                f"the input ended before a value for {question.feature.name!r}; give one "
                "value per line"
            )
        try:
            column = question.parse(line.removeprefix("\ufeff").strip(), decimal)
        except ValueError as error:
            printing.notice(f"{error}. Try again.")
        else:
            printing.notice(*filter(None, [question.doubt(column)]))
            return column


def _show_account(result: dict[str, Any], is_class: bool) -> None:
    """How the parts add up."""
    estimate = result["share" if is_class else "prediction"]
    theirs = estimate - result["trend_share"] * result["trend"] - result["rest"]
    words = "{:.0%}".format if is_class else printing.number
    parts = [f"{words(theirs)} from the {len(result['neighbors'])} adjusted neighbours"]
    if share := result["trend_share"]:
        parts.append(
            f"{words(share * result['trend'])} from the trend of all rows "
            f"({words(result['trend'])}, with a share of {share:.0%})"
        )
    if abs(result["rest"]) > (0.005 if is_class else 1e-9 * abs(theirs)):
        reason = "calibration and ties" if is_class else "ties, or the ends of the training range"
        parts.append(f"{words(result['rest'])} from {reason}")
    printing.say(f"That is {', and '.join(parts)}.")


def _show(result: dict[str, Any]) -> None:
    neighbors, is_class, is_adjusted = result["neighbors"], "share" in result, result["adjusted"]
    if is_class:
        meaning = "likely" if result["is_calibrated"] else "of the vote"
        meaning += ", and chosen with rare classes counting for more" * result["is_balanced"]
        printing.say(f"Prediction: {result['prediction']} ({result['share']:.0%} {meaning})")
    else:
        printing.say(f"Prediction: {printing.number(result['prediction'])}")
    if is_adjusted:
        _show_account(result, is_class)
    names = result["columns"][: _MAX_SHOWN_COLUMNS // (1 + is_adjusted)]
    rows = [
        [one.get("id", one["row"]), one["target"], one["distance"], f"{one['share']:.0%}"]
        + [signed(one["adjustment"]), one["causes"]] * is_adjusted
        + [one["values"][name] for name in names]
        for one in neighbors[:_MAX_SHOWN_NEIGHBORS]
    ]
    last = sum(one["distance"] == neighbors[-1]["distance"] for one in neighbors)
    voters = len(neighbors) - last + result["tied"]
    ties = f" ({result['tied']:,} tied, and shared the last places)" * (voters > len(neighbors))
    printing.say(f"The nearest {len(rows)} of the {voters:,} neighbours that voted{ties}:")
    heads = ["id" if "id" in neighbors[0] else "row", result["target"], "distance", "share"]
    printing.show_table([heads + ["adjustment", "mainly for"] * is_adjusted + names, *rows])


def run(model: ModelArgument, decimal: Decimal = None, as_json: JsonFlag = False) -> None:
    """Ask for each value, then predict and show the neighbours. An empty line means unknown."""
    with printing.progress(f"Loading {model}"):
        from nearkin.files.models import load_predictor
        from nearkin.workflows.asking import Question, answer

        fitted = load_predictor(model)
    result = answer(
        fitted,
        [_prompt(Question(fitted, index), decimal) for index in range(fitted.n_features_in_)],
    )
    (printing.show_json if as_json else _show)(result)
