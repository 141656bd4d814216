"""Wording that the terminal and the report share."""

from typing import Any, Protocol

from nearkin.columns.notes import Note, Remedy

_LEARNED = {"none": "", "weights": ", learned feature weights", "map": ", a learned linear map"}
_CLEAR_SILHOUETTE = 0.5
_MAX_NAMED, _MAX_SIDE_BY_SIDE = 20, 12


class Show(Protocol):
    """Tells the user what is going on and, if it is known, the share that is done."""

    def __call__(self, text: str, done: float | None = None) -> None: ...


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(float(f"{value:.3g}") + 0.0)


def model_words(choices: dict[str, Any]) -> str:
    balanced = ", balanced classes" if choices.get("class_weight") else ""
    adjusted = ", adjusted neighbours" if choices["adjusted"] else ""
    return (
        f"k = {choices['k']}, scale {choices['scale']}{_LEARNED[choices['learn']]}, "
        f"{choices['metric']} distance, {choices['weights']} votes{adjusted}{balanced}"
    )


def columns_by_role(summary: dict[str, Any]) -> dict[str, str]:
    words = {}
    for role in dict.fromkeys(column["role"] for column in summary["columns"]):
        names = [column["name"] for column in summary["columns"] if column["role"] == role]
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        words[role] = ", ".join(names[:_MAX_NAMED]) + more
    return words


def regression_table(summary: dict[str, Any]) -> list[list[str]]:
    rows = [
        [name, *(number(summary[prefix + score]) for score in ("rmse", "mae", "r2"))]
        for name, prefix in (("kNN", ""), ("baseline (the mean)", "baseline_"))
    ]
    return [["", "RMSE", "MAE", "R²"], *rows]


def cluster_tables(summary: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The scores for each k, if k was chosen, and each cluster's size and centre."""
    scores, clusters = summary.get("scores", {}), summary["clusters"]
    cells = (
        [value if name == "k" else number(value) for value in values]
        for name, values in scores.items()
    )
    centres = [
        [
            one["cluster"],
            one["rows"],
            *(
                v if isinstance(v, str) else number(v)
                for v in (one["center"] | one["described"]).values()
            ),
        ]
        for one in clusters
    ]
    rows = [["cluster", "rows", *clusters[0]["center"], *clusters[0]["described"]], *centres]
    centre_table = list(zip(*rows, strict=True)) if len(clusters) <= _MAX_SIDE_BY_SIDE else rows
    return [list(scores), *zip(*cells, strict=True)], centre_table


def cluster_traits(summary: dict[str, Any]) -> dict[str, list[str]]:
    """What sets each cluster apart, under its title."""
    return {
        f"Cluster {one['cluster']}, {one['rows']:,} rows ({one['rows'] / summary['rows']:.0%})": [
            trait["text"] for trait in one["traits"]
        ]
        or ["much like the table as a whole"]
        for one in summary["clusters"] * (summary["k"] > 1)
    }


def structure_words(summary: dict[str, Any]) -> str:
    if summary["silhouette"] is None:
        return "No clusters stand apart." if summary["k"] == 1 else "Too few rows to judge these."
    figures = (
        f"silhouette {summary['silhouette']:.2f}, and {summary['chance_silhouette']:.2f} for rows "
        "with no clusters"
    )
    if summary["is_weak"]:
        return f"The structure is weak ({figures}): take these as cuts, and not as natural groups."
    if summary["silhouette"] <= _CLEAR_SILHOUETTE:
        return f"The clusters touch or overlap ({figures})."
    return f"The clusters stand apart ({figures})."


_REMEDIES: dict[Remedy, str] = {
    "categorical": ". If the column holds categories, add --categorical {}",
    "classes": ". If the column holds classes, add --task classification",
    "columns": ". To search without this column, name the others with --columns",
    "day_first": "; say which comes first with --day-first or --month-first",
    "decimal": "; say which with --decimal , or --decimal .",
    "encoding": ". Name its encoding; Excel's are usually --encoding gb18030 (Chinese), "
    "--encoding cp1252 (Western) or --encoding utf-16",
    "folder": "; only `search --scheduler` reads folders of Parquet",
    "names": ". It has no header: use a number, or give --names",
    "no_header": "; if that line is data, add --no-header",
    "sheet": "; --sheet chooses another",
}


def advised(note: Note) -> str:
    """A note, with the flag that changes what it tells of."""
    return note.text + (_REMEDIES[note.remedy].format(note.value) if note.remedy else "")
