"""Finding one table's columns in another."""

from dataclasses import replace
from typing import Any

from nearkin.files.table import ReadOptions, Table, counted


def expecting(reading: ReadOptions, layout: dict[str, Any], names: list[str]) -> ReadOptions:
    full = len(layout["columns"])
    widths = (full, full - (layout["target"] is not None), len(names))
    return replace(reading, expected_names=names * layout["has_names"], expected_widths=widths)


def match_columns(table: Table, layout: dict[str, Any], names: list[str]) -> list[int]:
    """Where the wanted columns are: by name if both files have names, else by position."""
    if table.has_names and layout["has_names"]:
        found = {name: table.named(name) for name in names}
        if absent := [name for name, position in found.items() if position is None]:
            raise ValueError(table.missing(absent[0]))
        return [position for position in found.values() if position is not None]
    width, full, target = len(table.names), len(layout["columns"]), layout["target"]
    if width == full:
        return layout["features"]
    if width == full - 1 and target is not None:
        return [position - (position > target) for position in layout["features"]]
    if width == len(names):
        return list(range(width))
    raise ValueError(
        f"{table.source} has {counted(width, 'column')}, which cannot be matched by position: "
        f"give the {full} of the first table, or just the {len(names)} that are used "
        f"({', '.join(names[:12])})"
    )
