"""Groups of options that several commands share.

A command takes a group as one argument, and ``with_groups`` shows Typer its fields.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from nearkin.files.options import ReadOptions
    from nearkin.workflows.datasets import TargetOptions
    from nearkin.workflows.evaluation import ModelOptions
    from nearkin.workflows.roles import RoleOptions
    from nearkin.workflows.training import Task

Scale = Literal["none", "minmax", "zscore", "log", "arctan", "quantile"]
TableArgument = Annotated[
    Path,
    Argument(
        metavar="TABLE",
        help="CSV, TSV, .xlsx, Parquet, ARFF, libsvm, .npy or .npz; - for standard input.",
    ),
]
ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A file from `nearkin train` or `nearkin cluster --save`.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
RowsOutput = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A .csv, .tsv, .csv.gz, .xlsx or .parquet file; by default CSV on standard output.",
    ),
]
Listing = Annotated[
    Path | None,
    Option(
        metavar="OUT", help="List each tested row: its id, predicted, actual and probabilities."
    ),
]
Report = Annotated[
    Path | None, Option(metavar="OUT.html", help="Write a page with the scores and figures.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="For everything random.")]
Decimal = Annotated[
    Literal[".", ","] | None,
    Option(help="The decimal mark, where numbers such as 1,234 leave it open."),
]
_SEPARATOR_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "spaces": " ",
    "comma": ",",
    "semicolon": ";",
    "bar": "|",
}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for p in parameters if p.name not in groups] + [
        p for group in fields.values() for p in group.values()
    ]

    @wraps(command)
    def gathered(**values: Any) -> None:
        made = {
            name: group(**{field: values.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        command(**values, **made)

    gathered.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in flat}
    return gathered


@dataclass
class Reading:
    names: Annotated[
        str | None,
        Option(metavar="A,B,...", help="Names for the columns of a file without a header."),
    ] = None
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header", help="Whether the first row holds names.", show_default=False
        ),
    ] = None
    sep: Annotated[
        str | None, Option(metavar="CHAR", help="The separator: a character, tab or space.")
    ] = None
    decimal: Decimal = None
    day_first: Annotated[
        bool | None,
        Option(
            "--day-first/--month-first",
            help="For dates such as 1/2/2024, if no other settles it.",
            show_default=False,
        ),
    ] = None
    encoding: Annotated[str, Option(metavar="NAME", help="Such as gb18030, cp1252 or utf-16.")] = (
        "utf-8"
    )
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="A workbook's sheet, or an array of an .npz file.")
    ] = None

    def options(self) -> ReadOptions:
        from nearkin.files.options import ReadOptions

        sep = _SEPARATOR_NAMES.get(self.sep or "", self.sep)
        if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
            raise ValueError(f"--sep takes one character, tab or space, not {sep!r}")
        names = None if self.names is None else [name.strip() for name in self.names.split(",")]
        return ReadOptions(
            sep, self.decimal, self.day_first, self.header, self.encoding, self.sheet, names
        )


@dataclass
class Roles:
    columns: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="Use only these columns.")
    ] = None
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Leave a column out. Repeat it, or use commas."),
    ] = None
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="Read a column as categories.")
    ] = None
    text: Annotated[list[str] | None, Option(metavar="COL", help="Read a column as free text.")] = (
        None
    )
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Use a column that looks like an id.")
    ] = None

    def options(self) -> RoleOptions:
        from nearkin.workflows.roles import RoleOptions

        return RoleOptions(
            self.ignore or [],
            self.categorical or [],
            self.text or [],
            self.keep or [],
            columns=self.columns or [],
        )


@dataclass
class Learning:
    target: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="The column to predict: a name, or a number from 1. Default: the last.",
        ),
    ] = None
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(
            help="By default text, or at most 20 different whole numbers, means classification."
        ),
    ] = None
    labels: Annotated[str | None, Option(metavar="1=A,2=B", help="Names for the classes.")] = None
    k: Annotated[
        int | None,
        Option("--k", "-k", min=1, metavar="N", help="How many neighbours vote. Default: chosen."),
    ] = None
    scale: Annotated[
        Scale | None, Option(help="Default: chosen. Fixing it turns learned feature weights off.")
    ] = None
    metric: Annotated[
        str | None,
        Option(metavar="M", help="Such as euclidean, manhattan or cosine. Default: chosen."),
    ] = None
    weights: Annotated[
        Literal["uniform", "distance", "inverse_square", "gaussian"] | None,
        Option(help="Of the votes. Default: chosen."),
    ] = None
    plain: Annotated[
        bool, Option("--plain", help="No tuning: k 5, minmax, euclidean, uniform, unless given.")
    ] = False
    adjust: Annotated[
        bool,
        Option(
            help="Adjust neighbours for how they differ, if that helps and no setting is fixed."
        ),
    ] = True
    balanced: Annotated[
        bool, Option("--balanced", help="Count a rare class as much as a common one.")
    ] = False
    condense: Annotated[
        bool, Option("--condense", help="Keep only the rows that matter, for a small model.")
    ] = False
    holdout: Annotated[
        float | None, Option(metavar="SHARE", help="The share of rows to test, such as 0.2.")
    ] = None
    cv: Annotated[int | None, Option(min=2, metavar="N", help="Test every row, in N folds.")] = None
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Test on new values of this column, such as new people."),
    ] = None
    time: Annotated[
        str | None, Option(metavar="COL", help="Test on the latest rows by this column.")
    ] = None
    test: Annotated[Path | None, Option(metavar="TABLE", help="Test on another table's rows.")] = (
        None
    )
    shuffle: Annotated[
        bool | None,
        Option(
            "--shuffle/--no-shuffle",
            help="Test a random sample, or the first rows. Default: what suits the table.",
            show_default=False,
        ),
    ] = None
    seed: Seed = 0

    def target_options(self) -> TargetOptions:
        from nearkin.workflows.datasets import TargetOptions

        pairs = (
            [[side.strip() for side in pair.split("=", 1)] for pair in self.labels.split(",")]
            if self.labels
            else []
        )
        if not all(len(pair) == 2 and all(pair) for pair in pairs):
            raise ValueError(f"--labels takes pairs such as 1=dislike,2=like, not {self.labels!r}")
        return TargetOptions(self.target, self.task, {pair[0]: pair[1] for pair in pairs})

    def model_options(self) -> ModelOptions:
        from nearkin.learn.auto.base import METRICS
        from nearkin.workflows.evaluation import ModelOptions

        if self.metric not in (None, *METRICS):
            raise ValueError(f"--metric {self.metric!r} is not one of {', '.join(METRICS)}")
        return ModelOptions(
            self.k,
            self.scale,
            self.metric,
            self.weights,
            self.plain,
            self.balanced,
            self.condense,
            self.seed,
            self.adjust,
        )

    def as_task(self, table: Path, roles: Roles, reading: Reading) -> Task:
        from nearkin.workflows.splits import SplitOptions
        from nearkin.workflows.training import Task

        split = SplitOptions(
            self.holdout, self.cv, self.shuffle, self.seed, self.group, self.time, self.test
        )
        return Task(
            table,
            reading.options(),
            roles.options(),
            self.target_options(),
            self.model_options(),
            split,
        )
