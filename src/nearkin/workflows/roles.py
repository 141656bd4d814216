"""What each column of a user's table is for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import (
    CATEGORY,
    KINDS,
    NUMBER,
    TEXT,
    UNCLEAR_DATE,
    Column,
    Columns,
    decide,
    is_blank,
)
from nearkin.columns.notes import listed
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.workflows.groups import repeating_ids
from nearkin.workflows.ids import ID, ROW_NUMBER, header_name, is_named_id, is_text_id, number_id
from nearkin.workflows.wording import advised

TARGET, IGNORED, CONSTANT, GROUP = "target", "ignored", "constant", "group"
_REASONS = {
    ROW_NUMBER: "{} numbers the rows; --keep uses it anyway",
    ID: "{} is an id; --keep uses it anyway",
    GROUP: "{} says which rows belong together; --keep makes it an input",
    CONSTANT: "{} is the same, or blank, in every row",
    UNCLEAR_DATE: "{} could have the day or the month first; give --day-first or --month-first",
}


@dataclass(frozen=True)
class RoleOptions:
    """Columns by name or 1-based number."""

    ignore: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    group: str | None = None
    columns: list[str] = field(default_factory=list)  # if any, the only ones to use


def _is_constant(values: Array) -> bool:
    if values.dtype == object:
        return len(set(values.tolist())) <= 1
    known = values[~is_blank(values)]
    return bool((known == known[:1]).all())


def _decided(
    reader: NumberReader, position: int, is_kept: bool, day_first: bool | None
) -> tuple[str, Column]:
    """A column's role, which is its kind if it is used, and the column."""
    name = header_name(reader.table, position)
    # Words among an id's numbers are no typos.
    kind = CATEGORY if is_named_id(name) and reader.plain(position) is None else None
    meaning, values, _ = column = decide(reader, position, kind, day_first)
    if is_kept:
        return meaning.role if meaning.kind == UNCLEAR_DATE else meaning.kind, column
    if _is_constant(values):
        return CONSTANT, column
    if meaning.kind == NUMBER:
        return number_id(reader, position, values) or NUMBER, column
    is_id = meaning.kind in (CATEGORY, TEXT) and is_text_id(name, values, meaning.kind == TEXT)
    return ID if is_id else meaning.kind, column


@dataclass(frozen=True)
class Features:
    roles: list[str]  # of every column of the table
    positions: list[int]  # of those that are used
    columns: Columns
    notices: list[str]

    def layout(self, table: Table) -> TableLayout:
        """For a job with no target."""
        names = list(map(table.name, range(len(table.names))))
        return TableLayout(names, table.has_names, None, self.positions)

    def take(self, places: list[int]) -> Features:
        """Some of the used columns, in this order."""
        columns = Columns(
            (self.columns[place] for place in places),
            [self.columns.meanings[place] for place in places],
            [(self.columns.names or [])[place] for place in places],
        )
        return replace(self, positions=[self.positions[place] for place in places], columns=columns)

    def with_role(self, role: str) -> list[int]:
        """Positions among the used columns."""
        return [
            index for index, meaning in enumerate(self.columns.meanings) if meaning.role == role
        ]


def _distinct_names(table: Table, positions: list[int]) -> list[str]:
    for position in positions:
        table.named(table.name(position))  # refuses a name that two columns have
    return [table.name(position) for position in positions]


def _stated_roles(table: Table, options: RoleOptions, target: int | None) -> dict[int, str]:
    given: dict[int, str] = {} if target is None else {target: TARGET}
    for role, named in (
        (IGNORED, options.ignore),
        (CATEGORY, options.categorical),
        (TEXT, options.text),
    ):
        for position in table.find_all(named):
            known = given.setdefault(position, role)
            if known != role and (role, known) != (CATEGORY, TARGET):
                raise ValueError(
                    f"{table.name(position)!r} cannot be both {given[position]} and {role}"
                )
    return given


def _group_position(
    table: Table, options: RoleOptions, columns: dict[int, Column], roles: list[str]
) -> int | None:
    """The column to leave out because it says which rows belong together."""
    kept = table.find_all(options.keep)
    if options.group is not None:
        position = table.find(options.group)
        if roles[position] == TARGET:
            raise ValueError(f"{table.name(position)!r} cannot be both the target and the group")
        return None if position in kept else position
    stated = table.find_all([*options.categorical, *options.text]) + kept
    return next((p for p in repeating_ids(table, columns) if p not in stated), None)


def read_features(
    reader: NumberReader,
    options: RoleOptions,
    day_first: bool | None,
    target: int | None = None,
    spared: Callable[[Table, int, str, Column], bool] | None = None,
) -> Features:
    """``spared`` says which columns to use though they are constant or look like ids."""
    table = reader.table
    given = _stated_roles(table, options, target)
    if chosen := table.find_all(options.columns):
        given = {p: IGNORED for p in range(len(table.names)) if p not in chosen} | given
    kept = table.find_all(options.keep) + chosen
    roles, columns = list[str](), dict[int, Column]()
    for position in range(len(table.names)):
        role = given.get(position)
        if role is None:
            role, columns[position] = _decided(reader, position, position in kept, day_first)
            if spared and role in _REASONS and spared(table, position, role, columns[position]):
                role = columns[position].meaning.kind
        elif role in (CATEGORY, TEXT):
            columns[position] = decide(reader, position, role)
        roles.append(role)
    if (
        target is not None
        and (group := _group_position(table, options, columns, roles)) is not None
    ):
        # Without another column to learn from, the id is what the user means to predict by.
        has_others = any(role in KINDS for p, role in enumerate(roles) if p != group)
        roles[group] = GROUP if has_others or options.group else roles[group]
    unused = {TARGET, IGNORED, *_REASONS}
    if ROW_NUMBER in roles and unused.issuperset(roles) and (target is not None or spared):
        roles[roles.index(ROW_NUMBER)] = NUMBER  # a curve of y against x = 1, 2, 3, ...
    positions = [position for position, role in enumerate(roles) if role not in unused]
    if not positions and len(table) == 1:
        raise ValueError(f"{table.source} has only one row, so no column varies")
    if not positions:
        purpose = "use" if target is None else "learn from"
        found = listed([f"{table.name(p)} ({role})" for p, role in enumerate(roles)])
        raise ValueError(
            f"{table.source} has no column to {purpose}: {found}. If it has more columns, "
            "give --sep, or for a workbook --sheet"
        )
    meanings, values, notes = zip(*map(columns.__getitem__, positions), strict=True)
    notices = [advised(note) for some in notes for note in some]
    for unused_role, reason in _REASONS.items():
        if names := [repr(table.name(p)) for p, role in enumerate(roles) if role == unused_role]:
            notices.append(
                f"left out {listed(names)}: {reason.format('each' if len(names) > 1 else 'it')}"
            )
    used = Columns(values, list(meanings), _distinct_names(table, positions))
    return Features(roles, positions, used, notices)
