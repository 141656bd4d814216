"""What a user should be told about a table. Each interface words the remedy in its own terms."""

from typing import Literal, NamedTuple

Remedy = Literal[
    "categorical", "classes", "columns", "day_first", "decimal", "encoding", "names", "no_header",
    "folder", "sheet",
]  # fmt: skip
_MAX_NAMED = 6


class Note(NamedTuple):
    text: str
    remedy: Remedy | None = None
    value: str = ""  # that the remedy needs, such as a column's number


class TableError(ValueError):
    def __init__(self, text: str, remedy: Remedy | None = None, value: str = "") -> None:
        super().__init__(text)
        self.note = Note(text, remedy, value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - _MAX_NAMED:,} more" if len(items) > _MAX_NAMED else ""
    return ", ".join(items[:_MAX_NAMED]) + more
