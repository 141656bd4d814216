import sys
from typing import Any

from nearkin.cli import printing
from nearkin.cli.options import Decimal, JsonFlag, ModelArgument
from nearkin.files.terminal import printable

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
    if as_json:
        printing.show_json(result)
        return
    neighbors, is_class = result["neighbors"], "share" in result
    prediction = (
        f"{result['prediction']} ({result['share']:.0%} of the vote)"
        if is_class
        else printing.number(result["prediction"])
    )
    printing.say(f"Prediction: {prediction}")
    names = result["columns"][:_MAX_SHOWN_COLUMNS]
    rows = [
        [
            one.get("id", one["row"]),
            one["target"],
            one["distance"],
            f"{one['share']:.0%}",
            *map(one["values"].get, names),
        ]
        for one in neighbors[:_MAX_SHOWN_NEIGHBORS]
    ]
    last = sum(one["distance"] == neighbors[-1]["distance"] for one in neighbors)
    voters = len(neighbors) - last + result["tied"]
    ties = f" ({result['tied']:,} tied, and shared the last places)" * (voters > len(neighbors))
    printing.say(f"The nearest {len(rows)} of the {voters:,} neighbours that voted{ties}:")
    printing.show_table(
        [
            [
                "id" if "id" in neighbors[0] else "row",
                result["target"],
                "distance",
                "share",
                *names,
            ],
            *rows,
        ]
    )
