"""The ``nearkin`` command: arguments and printing. Heavy imports wait until a command runs."""

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated

import typer

from nearkin import __version__
from nearkin.cli import ask, cluster, draw, evaluate, predict, printing, search, train, warmup

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in (evaluate, train, predict, ask, search, cluster, draw, warmup):
    app.command(_module.__name__.rpartition(".")[2], epilog=f"\b\nExample:\n  {_module.EXAMPLE}")(
        _module.run
    )


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"nearkin {__version__}")
        raise typer.Exit


@app.callback(epilog=f"\b\nExample:\n  {evaluate.EXAMPLE}")
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact nearest neighbours for tables: predict, search and cluster."""


def main() -> None:
    # Importing makes many objects and little garbage. Collecting among them, then and again at
    # exit, takes a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: printing.notice(str(message))
    try:
        app(prog_name="nearkin")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        printing.fail(
            f"{error.filename}: {error.strerror}"
            if error.filename and error.strerror
            else str(error)
        )
    except (ValueError, ImportError) as error:
        printing.fail(str(error))
    except MemoryError:
        printing.fail("there is not enough memory for this; try fewer rows or columns")
