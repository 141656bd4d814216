from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nearkin.cli import printing
from nearkin.cli.options import JsonFlag, Reading, with_groups

EXAMPLE = 'nearkin draw --points "2,3 5,4 9,6 4,7 8,1 7,2" --query 2,4.5 -o search.gif'


@with_groups
def run(
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A .png, .svg, .gif or .dot file.")
    ],
    reading: Reading,
    table: Annotated[
        Path | None, Argument(metavar="[POINTS]", help="A table with two columns of numbers.")
    ] = None,
    points: Annotated[
        str | None, Option(metavar='"X,Y X,Y ..."', help="The points, in place of a file.")
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="X,Y", help="Which two columns of the table.")
    ] = None,
    query: Annotated[
        str | None, Option(metavar="X,Y", help="Search for this point's neighbours.")
    ] = None,
    k: Annotated[int, Option("--k", "-k", min=1, metavar="N", help="How many neighbours.")] = 1,
    axis: Annotated[
        Literal["cycle", "variance"], Option(help="How each node chooses its axis.")
    ] = "cycle",
    as_json: JsonFlag = False,
) -> None:
    """Draw the textbook kd-tree of some points, and print each step of a search in it."""
    if (table is None) == (points is None):
        raise ValueError("give a table of points or --points, but not both")
    with printing.progress("Drawing"):
        from nearkin.files.safe_output import check_output
        from nearkin.workflows import drawing

        check_output(output, [table])
        given, numbers, notices = drawing.given_points(table, points, reading.options(), columns)
        tree, found = drawing.draw(given, query, k, axis, output)
    printing.notice(*notices)
    if as_json:
        printing.show_json(drawing.summary(tree, found, numbers))
        return
    for line in drawing.narrate(tree, found, numbers):
        printing.say(line)
