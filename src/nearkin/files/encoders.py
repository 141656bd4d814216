"""How a table's columns become points, as model files and the command's index files hold it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import CATEGORY, KINDS, NUMBER, TEXT, VECTOR, Meaning
from nearkin.files.archives import Reader, require
from nearkin.learn.auto.features import Feature
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.scaling import SCALES, Scaling
from nearkin.learn.trend.model import Axis
from nearkin.search.metric_table import NAMES


def encoder_entries(
    features: list[Feature], geometry: Geometry | None, table: TableLayout
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Entries for a manifest, and arrays."""
    arrays = {f"statistics{index}": one.statistics for index, one in enumerate(features)}
    for index, one in enumerate(features):
        if one.axis:
            arrays |= {f"{name}{index}": part for name, part in one.axis._asdict().items()}
    described = [
        {
            "name": one.name,
            "meaning": asdict(one.meaning),
            "levels": one.levels,
            "has_codewords": one.has_codewords,
        }
        for one in features
    ]
    manifest: dict[str, Any] = {"features": described, "table": table._asdict(), "scale": None}
    if geometry is None:
        return manifest, arrays
    scaling = geometry.scaling
    arrays |= {"centre": scaling.centre, "factor": scaling.factor, "knots": scaling.knots}
    if geometry.projection is not None:
        arrays["projection"] = geometry.projection
    manifest |= {
        "scale": scaling.name,
        "metric": geometry.metric,
        "flag_size": geometry.flag_size,
        "text_weight": geometry.text_weight,
        "vector_factors": geometry.vector_factors,
        "effect_weight": geometry.effect_weight,
    }
    return manifest, arrays


def floats(archive: Reader, name: str, shape: tuple[int, ...] | None = None) -> Array:
    return archive.array(name, "f", shape).astype(np.float64, copy=False)


def _meaning(entry: dict[str, Any]) -> Meaning:
    meaning = Meaning(**entry)
    require(meaning.kind in KINDS and isinstance(meaning.unit, str | None), "kind of column")
    require(meaning.decimal in (None, ".", ","), "decimal mark")
    return meaning


def _axis(archive: Reader, index: int, role: str) -> Axis:
    knots, grades, effects = axis = Axis(
        *(floats(archive, f"{name}{index}") for name in Axis._fields)
    )
    is_valid = all(part.ndim == 1 and np.isfinite(part).all() for part in axis)
    is_valid = is_valid and len(grades) == len(effects) > 1 and grades.min() >= 0
    require(
        is_valid and (role == CATEGORY or (role == NUMBER and len(knots) + 1 == len(effects))),
        "axis",
    )
    return axis


def _feature(entry: dict[str, Any], archive: Reader, index: int) -> Feature:
    name, levels, meaning = entry["name"], entry["levels"], _meaning(entry["meaning"])
    require(all(isinstance(text, str) for text in [name, *levels]), "text")
    size = {NUMBER: (3,), VECTOR: None, CATEGORY: (0,), TEXT: (len(levels),)}[meaning.role]
    statistics = floats(archive, f"statistics{index}", size)
    axis = _axis(archive, index, meaning.role) if f"effects{index}" in archive else None
    return Feature(name, meaning, levels, statistics, bool(entry["has_codewords"]), axis)


def stored_features(manifest: dict[str, Any], archive: Reader) -> list[Feature]:
    return [_feature(entry, archive, index) for index, entry in enumerate(manifest["features"])]


def stored_geometry(manifest: dict[str, Any], archive: Reader, features: list[Feature]) -> Geometry:
    width = sum(feature.role == NUMBER for feature in features)
    centre, factor = (floats(archive, name, (width,)) for name in ("centre", "factor"))
    require(manifest["scale"] in SCALES and manifest["metric"] in NAMES, "scale or metric")
    projection = floats(archive, "projection") if "projection" in archive else None
    require(projection is None or projection.shape[1:] in ((), projection.shape[:1]), "projection")
    geometry = Geometry(
        Scaling(manifest["scale"], centre, factor, floats(archive, "knots")),
        manifest["metric"],
        float(manifest["flag_size"]),
        projection,
        float(manifest["text_weight"]),
        tuple(map(float, manifest["vector_factors"])),
        float(manifest.get("effect_weight", 0)),
    )
    require(len(geometry.vector_factors) == sum(one.role == VECTOR for one in features), "vectors")
    return geometry


def stored_layout(manifest: dict[str, Any], features: list[Feature]) -> TableLayout:
    table = TableLayout(**manifest["table"])
    used = table.features if table.target is None else [table.target, *table.features]
    is_valid = (
        all(isinstance(name, str) for name in table.columns)
        and len(table.features) == len(features)
        and all(type(place) is int and 0 <= place < len(table.columns) for place in used)
        and isinstance(table.has_names, bool)
    )
    require(is_valid, "description of the table")
    return table
