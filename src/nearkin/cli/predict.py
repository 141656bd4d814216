from typing import Annotated

from typer import Option

from nearkin.cli import printing
from nearkin.cli.options import ModelArgument, Reading, RowsOutput, TableArgument, with_groups

EXAMPLE = "nearkin predict penguins.model new.csv -o answers.csv"
_EXPLAINED = 3


def with_explain_count(arguments: list[str]) -> list[str]:
    """Give a bare --explain its number, since Typer has no options with an optional value."""
    pairs = zip(arguments, [*arguments[1:], ""], strict=False)
    return [
        f"{one}={_EXPLAINED}" if one == "--explain" and not after.isdecimal() else one
        for one, after in pairs
    ]


@with_groups
def run(
    model: ModelArgument,
    table: TableArgument,
    reading: Reading,
    output: RowsOutput = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    explain: Annotated[
        int,
        Option(
            min=0,
            metavar="[N]",
            help=f"Add the N neighbours with the most say, by default {_EXPLAINED}.",
            show_default=False,
        ),
    ] = 0,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Of two classes, predict the rarer from this probability up."),
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="SHARE", help="Add a range that holds this share of amounts, such as 0.9."),
    ] = None,
    with_self: Annotated[
        bool, Option("--with-self", help="Let a training row be its own neighbour.")
    ] = False,
) -> None:
    """Add a prediction, or a cluster, to each row. Columns match by name or else by position."""
    with printing.progress(
        f"Loading {model}", not printing.prints_rows_to_terminal(output)
    ) as show:
        from nearkin.files.models import load
        from nearkin.files.writing import check_table_output, write_table
        from nearkin.workflows.prediction import PredictOptions, answers_for

        check_table_output(output, [model, table])
        options = PredictOptions(proba, explain, threshold, interval, with_self)
        answers = answers_for(load(model), table, reading.options(), options)
        write_table(
            output,
            answers.names,
            printing.reporting(answers, lambda: show(f"Answered {answers.rows:,} rows")),
        )
    printing.notice(*answers.notices)
