"""How to read a file, where it cannot speak for itself."""

from dataclasses import dataclass, field, replace

from nearkin.columns.matching import TableLayout


@dataclass(frozen=True)
class ReadOptions:
    sep: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None  # of a workbook, or an array of an .npz file
    names: list[str] | None = None  # for the columns, in order
    expected_names: list[str] = field(default_factory=list)  # a row that has these is the header
    expected_widths: tuple[int, ...] = ()  # of a file that is matched to another

    def expecting(self, layout: TableLayout) -> ReadOptions:
        """For a file that will be matched to an earlier table."""
        names = layout.names if layout.has_names else []
        return replace(self, expected_names=names, expected_widths=layout.widths)
