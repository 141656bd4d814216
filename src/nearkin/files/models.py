"""Model files: a zip of JSON and plain arrays, with no pickle. See docs/model-format.md."""

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nearkin import __version__
from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import CATEGORY, KINDS, NUMBER, TEXT, VECTOR, Columns, Meaning
from nearkin.files.archives import Reader, check_memory, reading, require, writing
from nearkin.files.migrations import migrated
from nearkin.learn.auto.base import METRICS, AutoKNN
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.learn.auto.features import Feature
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.intervals import Calibration
from nearkin.learn.auto.parts import Parts
from nearkin.learn.auto.scaling import SCALES, Scaling

FORMAT, VERSION = "nearkin model", 3
_KINDS = {"classifier": AutoKNNClassifier, "regressor": AutoKNNRegressor}


def _plain(value: Any) -> Any:
    """A parameter as JSON. A dict's keys may be numbers, so it becomes pairs; code is left out."""
    if isinstance(value, dict):
        return {"pairs": [_plain(list(pair)) for pair in value.items()]}
    if isinstance(value, list | tuple | np.ndarray) or hasattr(value, "to_list"):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else None


def _restored(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: dict(value["pairs"]) if isinstance(value, dict) else value
        for name, value in values.items()
    }


def _coded(texts: Array) -> tuple[list[Any], Array]:
    codes: dict[Any, int] = {}
    coded = np.fromiter(
        (codes.setdefault(text, len(codes)) for text in texts.tolist()), np.int32, len(texts)
    )
    return list(codes), coded


def _entries(model: AutoKNN) -> tuple[dict[str, Any], dict[str, Array]]:
    parts, is_classifier = model.parts(), isinstance(model, AutoKNNClassifier)
    geometry, scaling = parts.geometry, parts.geometry.scaling
    arrays = {
        "centre": scaling.centre,
        "factor": scaling.factor,
        "knots": scaling.knots,
        "rows": parts.rows,
    }
    if geometry.projection is not None:
        arrays["projection"] = geometry.projection
    if parts.calibration is not None:
        arrays["calibration"] = np.array(parts.calibration)
    described = []
    for index, (feature, column) in enumerate(zip(parts.features, parts.columns, strict=True)):
        values, arrays[f"column{index}"] = (
            _coded(column) if column.dtype == object else (None, column)
        )
        arrays[f"statistics{index}"] = feature.statistics
        described.append(
            {
                "name": feature.name,
                "meaning": asdict(feature.meaning),
                "levels": feature.levels,
                "has_codewords": feature.has_codewords,
                "values": values,
            }
        )
    labels, arrays["targets"] = _coded(parts.y) if parts.y.dtype == object else (None, parts.y)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "kind": "classifier" if is_classifier else "regressor",
        # The thread count belongs to a machine, not to a model.
        "parameters": {
            name: _plain(value) for name, value in model.get_params().items() if name != "n_jobs"
        },
        "vote": {name: _plain(value) for name, value in parts.vote.items()},
        "scale": scaling.name,
        "metric": geometry.metric,
        "flag_size": geometry.flag_size,
        "text_weight": geometry.text_weight,
        "vector_factors": geometry.vector_factors,
        "has_names": parts.columns.names is not None,
        "features": described,
        "labels": labels and _plain(labels),
        "ids": None if parts.ids is None else parts.ids.tolist(),
        "table": parts.layout()._asdict(),
    }
    return manifest, arrays


def save(model: AutoKNN, path: str | os.PathLike[str]) -> None:
    if not isinstance(model, AutoKNNClassifier | AutoKNNRegressor):
        raise TypeError(
            "save takes an Index, an AutoKNNClassifier or an AutoKNNRegressor, "
            f"not {type(model).__name__}"
        )
    manifest, arrays = _entries(model)
    with writing(path, "model", manifest) as archive:
        for name, array in arrays.items():
            archive.array(name, array)


def _array(archive: Reader, name: str, kinds: str, shape: tuple[int, ...] | None = None) -> Array:
    array = archive.array(name, kinds, shape)
    return array.astype(np.float64, copy=False) if kinds == "f" else array


def _decoded(values: list[Any], codes: Array) -> Array:
    require(codes.min() >= 0, "list of codes")
    return np.fromiter(values, object, len(values))[codes]


def _meaning(entry: dict[str, Any]) -> Meaning:
    meaning = Meaning(**entry)
    require(meaning.kind in KINDS and isinstance(meaning.unit, str | None), "kind of column")
    require(meaning.decimal in (None, ".", ","), "decimal mark")
    return meaning


def _feature(
    entry: dict[str, Any], archive: Reader, index: int, count: int
) -> tuple[Feature, Array]:
    name, levels, values = entry["name"], entry["levels"], entry["values"]
    require(
        all(isinstance(text, str) for text in [name, *levels, *filter(None, values or ())]), "text"
    )
    meaning = _meaning(entry["meaning"])
    size = {NUMBER: (3,), VECTOR: None, CATEGORY: (0,), TEXT: (len(levels),)}[meaning.role]
    statistics = _array(archive, f"statistics{index}", "f", size)
    feature = Feature(name, meaning, levels, statistics, bool(entry["has_codewords"]))
    if meaning.role in (CATEGORY, TEXT):
        return feature, _decoded(values, _array(archive, f"column{index}", "i", (count,)))
    shape = (count, len(statistics)) if meaning.role == VECTOR else (count,)
    return feature, _array(archive, f"column{index}", "f", shape)


def _model(manifest: dict[str, Any], archive: Reader, n_jobs: int | None) -> AutoKNN:
    kept = _array(archive, "rows", "i")
    require(kept.ndim == 1 and len(kept) and (np.diff(kept) > 0).all(), "list of rows")
    read = [
        _feature(entry, archive, index, len(kept))
        for index, entry in enumerate(manifest["features"])
    ]
    features, columns = [feature for feature, _ in read], [column for _, column in read]
    width = sum(feature.role == NUMBER for feature in features)
    centre, factor = (_array(archive, name, "f", (width,)) for name in ("centre", "factor"))
    require(manifest["scale"] in SCALES and manifest["metric"] in METRICS, "scale or metric")
    projection = _array(archive, "projection", "f") if "projection" in archive else None
    require(projection is None or projection.shape[1:] in ((), projection.shape[:1]), "projection")
    scaling = Scaling(manifest["scale"], centre, factor, _array(archive, "knots", "f"))
    geometry = Geometry(
        scaling,
        manifest["metric"],
        float(manifest["flag_size"]),
        projection,
        float(manifest["text_weight"]),
        tuple(map(float, manifest["vector_factors"])),
    )
    require(len(geometry.vector_factors) == sum(one.role == VECTOR for one in features), "vectors")
    y = _array(archive, "targets", "biufUSMm", kept.shape)
    y = y if manifest["labels"] is None else _decoded(manifest["labels"], y)
    model = _KINDS[manifest["kind"]](**_restored(manifest["parameters"]), n_jobs=n_jobs)
    vote = _restored(manifest["vote"])
    require(1 <= vote["n_neighbors"] <= len(kept), "k")
    names = [feature.name for feature in features] if manifest["has_names"] else None
    table = manifest["table"] and TableLayout(**manifest["table"])
    require(table is None or _describes_table(table, len(features)), "description of the table")
    meanings = [feature.meaning for feature in features]
    parts = Parts(features, geometry, vote, Columns(columns, meanings, names), y, kept, table)
    if (ids := manifest["ids"]) is not None:
        require(len(ids) == len(kept) and all(isinstance(one, str) for one in ids), "list of ids")
        parts = replace(parts, ids=np.array(ids, object))
    if "calibration" in archive:
        tested = _array(archive, "calibration", "f")
        require(tested.ndim == 2, "calibration")
        parts = replace(parts, calibration=Calibration(*tested))
    return model.restore(replace(parts, table=parts.layout()))


def _describes_table(table: TableLayout, features: int) -> bool:
    places = range(len(table.columns))
    return (
        all(isinstance(name, str) for name in table.columns)
        and len(table.features) == features
        and all(type(p) is int and p in places for p in [table.target, *table.features])
        and isinstance(table.has_names, bool)
    )


def load(path: str | os.PathLike[str], n_jobs: int | None = None) -> AutoKNN:
    with reading(path, "model", VERSION) as archive:
        check_memory(4 * archive.size)
        return _model(migrated(archive.manifest), archive, n_jobs)
