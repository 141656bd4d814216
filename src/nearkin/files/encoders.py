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
from nearkin.search.metric_table import NAMES


def encoder_entries(
    features: list[Feature], geometry: Geometry | None, table: TableLayout
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Entries for a manifest, and arrays."""
    arrays = {f"statistics{index}": one.statistics for index, one in enumerate(features)}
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
    }
    return manifest, arrays


def floats(archive: Reader, name: str, shape: tuple[int, ...] | None = None) -> Array:
    return archive.array(name, "f", shape).astype(np.float64, copy=False)


def _meaning(entry: dict[str, Any]) -> Meaning:
    meaning = Meaning(**entry)
    require(meaning.kind in KINDS and isinstance(meaning.unit, str | None), "kind of column")
    require(meaning.decimal in (None, ".", ","), "decimal mark")
    return meaning


def _feature(entry: dict[str, Any], archive: Reader, index: int) -> Feature:
    name, levels, meaning = entry["name"], entry["levels"], _meaning(entry["meaning"])
    require(all(isinstance(text, str) for text in [name, *levels]), "text")
    size = {NUMBER: (3,), VECTOR: None, CATEGORY: (0,), TEXT: (len(levels),)}[meaning.role]
    statistics = floats(archive, f"statistics{index}", size)
    return Feature(name, meaning, levels, statistics, bool(entry["has_codewords"]))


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
