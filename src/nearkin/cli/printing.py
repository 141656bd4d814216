"""Results go to standard output, notices to standard error, and users' text stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from nearkin.files.terminal import printable
from nearkin.workflows.wording import Show, number

_MAX_CELL_WIDTH = 40


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def notice(*texts: str) -> None:
    for text in texts:
        print(f"note: {printable(text)}", file=sys.stderr)


def fail(message: str) -> NoReturn:
    print(f"error: {printable(message.strip())}", file=sys.stderr)
    sys.exit(1)


def show_json(summary: dict[str, Any]) -> None:
    print(json.dumps(summary, indent=2))


def show_table(rows: Iterable[Sequence[Any]]) -> None:
    """The first column to the left, the others to the right."""
    from rich.cells import cell_len, set_cell_size

    def fitted(cell: Any) -> str:
        text = printable(number(cell) if isinstance(cell, float) else str(cell))
        return (
            text
            if cell_len(text) <= _MAX_CELL_WIDTH
            else set_cell_size(text, _MAX_CELL_WIDTH - 3) + "..."
        )

    cells = [list(map(fitted, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        say(
            "  ".join(
                ["", row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:], strict=True)]
            ).rstrip()
        )


@contextmanager
def progress(first: str, is_wanted: bool = True) -> Iterator[Show]:
    """On a terminal, a line that the caller updates, with a bar if it gives the share done."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda text, done=None: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text_column = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), text_column, BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(first), total=None)

        def show(text: str, done: float | None = None) -> None:
            total = None if done is None else 1.001  # a finished bar would stop its clock
            bar.update(task, description=printable(text), completed=done, total=total)

        yield show


def prints_rows_to_terminal(output: Any) -> bool:
    return (output is None or str(output) == "-") and sys.stdout.isatty()


def reporting(pieces: Iterable[Any], report: Callable[[], None]) -> Iterator[Any]:
    for piece in pieces:
        report()
        yield piece


def show_result(result: Any, output: Path | None, as_json: bool, show: Callable[..., None]) -> None:
    """Write a table's rows with what was added, and a summary wherever the rows do not go."""
    from nearkin.files.writing import write_table

    notice(*result.notices)
    if output or not as_json:
        write_table(output, *result.rows)
    has_rows = str(output) == "-" or (output is None and not as_json)
    with redirect_stdout(sys.stderr if has_rows else sys.stdout):
        (show_json if as_json else show)(result.summary)
