"""Refusing a file that is damaged or too large."""

from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.columns.table import MAX_COLUMNS


@contextmanager
def blaming_damage(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt, GeneratorExit, MemoryError:
        raise
    except BaseException as error:  # the libraries raise many kinds, Rust's panics among them
        raise ValueError(
            f"{source} is damaged, or is not {kind}: {str(error).partition(chr(10))[0]}"
        ) from None


def check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
