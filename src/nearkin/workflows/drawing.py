"""Drawing a textbook kd-tree, and telling its search."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import NUMBER, VECTOR, decide, is_blank
from nearkin.columns.numbers import NumberReader
from nearkin.files.options import ReadOptions
from nearkin.files.reading import read_table
from nearkin.files.safe_output import replacing
from nearkin.textbook.tree import Search, TextbookKDTree, point_text
from nearkin.workflows.measures import measured_columns, skipped_notices
from nearkin.workflows.roles import RoleOptions

_ENDINGS = (".png", ".svg", ".gif", ".dot")


def typed_points(text: str, option: str) -> Array:
    """Points such as "2,3 5,4" or "(2, 3), (5, 4)"."""
    pairs = re.sub(r"\s*,\s*", ",", re.sub(r"[)\]]\s*,?|[(\[;]", " ", text)).split()
    try:
        points = np.array([pair.split(",") for pair in pairs], np.float64)
    except ValueError:
        points = np.empty(0)
    if (
        points.shape[1:] != (2,)
        or not np.isfinite(points).all()
        or (option == "--query" and len(points) > 1)
    ):
        example = "2,4.5" if option == "--query" else '"2,3 5,4 9,6"'
        raise ValueError(f"{option} takes X,Y as in {example}, not {text!r}")
    return points


def table_points(
    path: Path, reading: ReadOptions, columns: str | None
) -> tuple[Array, Array, list[str]]:
    """The points, their row numbers, and notices."""
    table, numbers = read_table(path, reading)
    reader = NumberReader(table, reading.decimal)
    positions = table.find_all([columns]) if columns else [0, 1]
    if not columns and len(table.names) != 2:
        features = measured_columns(reader, RoleOptions(), reading.day_first)
        positions = [p for p in features.positions if features.roles[p] in (NUMBER, VECTOR)]
    parts = [decide(reader, position).values for position in positions]
    parts = [
        part if part.ndim > 1 else reader.read(position)[:, None]
        for position, part in zip(positions, parts, strict=True)
    ]
    if (width := sum(part.shape[1] for part in parts)) != 2:
        raise ValueError(
            f"a drawing needs 2 columns of numbers, not {width}; choose them with --columns X,Y"
        )
    is_placed = ~is_blank(points := np.hstack(parts))
    if not is_placed.any():
        raise ValueError(f"{table.source} has no row with both of its numbers")
    return points[is_placed], numbers[is_placed], skipped_notices(table, is_placed)


def given_points(
    path: Path | None, text: str | None, reading: ReadOptions, columns: str | None
) -> tuple[Array, Array, list[str]]:
    if path is not None:
        return table_points(path, reading, columns)
    points = typed_points(text or "", "--points")
    return points, np.arange(len(points)), []


def draw(
    points: Array, query: str | None, k: int, axis: str, output: Path
) -> tuple[TextbookKDTree, Search | None]:
    from nearkin import plot  # isort: skip
    from matplotlib.animation import PillowWriter
    from matplotlib.figure import Figure

    if (ending := output.suffix.lower()) not in _ENDINGS:
        raise ValueError(f"{output} must end in one of {', '.join(_ENDINGS)}")
    if ending == ".gif" and query is None:
        raise ValueError("a .gif shows a search step by step, so it needs --query X,Y")
    tree = TextbookKDTree(points, axis)
    point = None if query is None else typed_points(query, "--query")[0]
    found, figure = None if point is None else tree.nearest(point, k), Figure((6, 5.6))
    with replacing(output) as file:
        if ending == ".dot":
            file.write(plot.tree_dot(tree, point, k).encode())
        elif ending == ".gif":
            with TemporaryDirectory() as folder:  # Matplotlib saves animations only by name
                animation = plot.search_animation(tree, point, k, figure.subplots())
                animation.save(Path(folder, "search.gif"), PillowWriter(fps=1), dpi=90)
                file.write(Path(folder, "search.gif").read_bytes())
        else:
            plot.partition(tree, point, k, figure.subplots())
            figure.savefig(file, format=ending[1:], dpi=150, bbox_inches="tight")
    return tree, found


def narrate(tree: TextbookKDTree, found: Search | None, numbers: Array) -> list[str]:
    lines = str(tree).splitlines()
    if found is not None:
        lines += ["", f"Searching from {point_text(found.query)}:"]
        lines += [
            f"{number:>4}. {tree.describe(step)}" for number, step in enumerate(found.steps, 1)
        ]
        lines += ["", f"Visited {found.nodes_visited:,} of {len(tree):,} nodes. Nearest:"]
        lines += [
            f"  {point_text(tree.points[row])} row {numbers[row]}, at {d:.4g}"
            for row, d in zip(found.indices, found.distances, strict=True)
        ]
    return lines


def summary(tree: TextbookKDTree, found: Search | None, numbers: Array) -> dict[str, Any]:
    if found is None:
        return {"rows": len(tree), "root": int(numbers[tree.root])}
    steps = [
        {
            **step._asdict(),
            "node": int(numbers[step.node]),
            "best_distance": step.best_distance if step.best_distance < np.inf else None,
        }
        for step in found.steps
    ]
    answer = {name: getattr(found, name).tolist() for name in ("indices", "points", "distances")}
    answer["indices"] = numbers[found.indices].tolist()
    return {
        **summary(tree, None, numbers),
        **answer,
        "nodes_visited": found.nodes_visited,
        "steps": steps,
    }
