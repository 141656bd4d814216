"""The ``nearkin`` command: arguments and printing. Heavy imports wait until a command runs."""

import atexit
import errno
import gc
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

from nearkin import __version__
from nearkin.cli import (
    ask,
    cluster,
    draw,
    duplicates,
    evaluate,
    fill,
    outliers,
    predict,
    printing,
    search,
    train,
    warmup,
)
from nearkin.columns.notes import TableError
from nearkin.workflows.wording import advised

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in (
    evaluate,
    train,
    predict,
    ask,
    search,
    duplicates,
    outliers,
    fill,
    cluster,
    draw,
    warmup,
):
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
    """Exact nearest neighbours for tables: predict, search, clean and cluster."""


def _prepare_to_stop() -> None:
    """Make a signal or a closed stream an exception, so that no half-written file is left."""
    for name in {"SIGTERM", "SIGHUP"} & set(vars(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:  # not under nohup
            signal.signal(getattr(signal, name), lambda number, frame: sys.exit(128 + number))
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main() -> None:
    # Importing makes many objects and little garbage. Collecting among them, then and again at
    # exit, takes a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: printing.notice(str(message))
    _prepare_to_stop()
    try:
        try:
            app(predict.with_explain_count(sys.argv[1:]), prog_name="nearkin")
        finally:
            _flush_output()
    except BrokenPipeError:
        sys.exit(1)
    except TableError as error:
        printing.fail(advised(error.note))
    except OSError as error:
        if error.errno == errno.EBADF:
            printing.fail("standard input or output is closed")
        printing.fail(
            f"{error.filename}: {error.strerror}"
            if error.filename and error.strerror
            else str(error)
        )
    except (ValueError, ImportError) as error:
        printing.fail(str(error))
    except MemoryError:
        printing.fail("there is not enough memory for this; try fewer rows or columns")
