"""Finding one table's columns in another."""

from typing import NamedTuple

from nearkin.columns.notes import counted, listed
from nearkin.columns.table import Table


class TableLayout(NamedTuple):
    """Where the used columns were in the first table."""

    columns: list[str]
    has_names: bool
    target: int | None
    features: list[int]

    @property
    def names(self) -> list[str]:
        return [self.columns[position] for position in self.features]

    @property
    def widths(self) -> tuple[int, int, int]:
        """Those at which another table can be matched by position."""
        full = len(self.columns)
        return full, full - (self.target is not None), len(self.features)

    def match(self, table: Table) -> list[int]:
        """Where the used columns are: by name if both tables have names, else by position."""
        names, width, (full, without_target, _) = self.names, len(table.names), self.widths
        if table.has_names and self.has_names:
            found = {name: table.named(name) for name in names}
            if absent := [name for name, position in found.items() if position is None]:
                raise ValueError(table.missing(absent[0]))
            return [position for position in found.values() if position is not None]
        if width == full:
            return self.features
        if width == without_target and self.target is not None:
            return [position - (position > self.target) for position in self.features]
        if width == len(names):
            return list(range(width))
        raise ValueError(
            f"{table.source} has {counted(width, 'column')}, which cannot be matched by position: "
            f"give the {full} of the first table, or just the {len(names)} that are used "
            f"({listed(names)})"
        )
