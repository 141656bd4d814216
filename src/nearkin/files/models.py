"""Model files: a zip of JSON and plain arrays, with no pickle. See docs/file-formats.md."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin import __version__
from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, TEXT, VECTOR, Columns
from nearkin.files.adjustments import adjustment_entries, stored_adjustment
from nearkin.files.archives import Reader, check_memory, reading, require, writing
from nearkin.files.encoders import (
    encoder_entries,
    floats,
    stored_features,
    stored_geometry,
    stored_layout,
)
from nearkin.files.migrations import migrated
from nearkin.learn.auto.adjusting import Sharpening
from nearkin.learn.auto.base import METRICS, AutoKNN
from nearkin.learn.auto.clusters import ClusterModel
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.learn.auto.features import Feature, encoded_owners
from nearkin.learn.auto.intervals import Calibration
from nearkin.learn.auto.parts import Parts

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
    manifest, arrays = encoder_entries(parts.features, parts.geometry, parts.layout())
    arrays["rows"] = parts.rows
    if parts.calibration is not None:
        arrays["calibration"] = np.array(parts.calibration)
    for index, (entry, column) in enumerate(zip(manifest["features"], parts.columns, strict=True)):
        entry["values"], arrays[f"column{index}"] = (
            _coded(column) if column.dtype == object else (None, column)
        )
    if parts.adjustment is not None:
        manifest["adjustment"], more = adjustment_entries(parts.adjustment)
        arrays |= more
    if parts.sharpening is not None:
        manifest["sharpening"] = parts.sharpening._asdict()
    labels, arrays["targets"] = _coded(parts.y) if parts.y.dtype == object else (None, parts.y)
    manifest |= {
        "kind": "classifier" if is_classifier else "regressor",
        # The thread count belongs to a machine, not to a model.
        "parameters": {
            name: _plain(value) for name, value in model.get_params().items() if name != "n_jobs"
        },
        "vote": {name: _plain(value) for name, value in parts.vote.items()},
        "has_names": parts.columns.names is not None,
        "labels": labels and _plain(labels),
        "ids": None if parts.ids is None else parts.ids.tolist(),
    }
    return manifest, arrays


def save(model: AutoKNN | ClusterModel, path: str | os.PathLike[str]) -> None:
    if isinstance(model, ClusterModel):
        manifest, arrays = encoder_entries(model.features_, model.geometry_, model.table_)
        manifest["kind"], arrays["cluster_centres"] = "clusters", model.cluster_centers_
    elif isinstance(model, AutoKNNClassifier | AutoKNNRegressor):
        manifest, arrays = _entries(model)
    else:
        raise TypeError(
            "save takes an Index, an AutoKNNClassifier or an AutoKNNRegressor, "
            f"not {type(model).__name__}"
        )
    manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__, **manifest}
    with writing(path, "model", manifest) as archive:
        for name, array in arrays.items():
            archive.array(name, array)


def _decoded(values: list[Any], codes: Array) -> Array:
    require(codes.min() >= 0, "list of codes")
    return np.fromiter(values, object, len(values))[codes]


def _column(
    entry: dict[str, Any], feature: Feature, archive: Reader, name: str, count: int
) -> Array:
    if feature.role in (CATEGORY, TEXT):
        require(all(isinstance(text, str | None) for text in entry["values"]), "text")
        return _decoded(entry["values"], archive.array(name, "i", (count,)))
    shape = (count, len(feature.statistics)) if feature.role == VECTOR else (count,)
    return floats(archive, name, shape)


def _clusters(manifest: dict[str, Any], archive: Reader, n_jobs: int | None) -> ClusterModel:
    features, centres = stored_features(manifest, archive), floats(archive, "cluster_centres")
    require(centres.shape[1:] == (max(len(encoded_owners(features)), 1),), "list of centres")
    geometry = stored_geometry(manifest, archive, features)
    return ClusterModel(features, geometry, stored_layout(manifest, features), centres, n_jobs)


def _model(manifest: dict[str, Any], archive: Reader, n_jobs: int | None) -> AutoKNN:
    kept = archive.array("rows", "i")
    require(kept.ndim == 1 and len(kept) and (np.diff(kept) > 0).all(), "list of rows")
    features = stored_features(manifest, archive)
    columns = [
        _column(entry, feature, archive, f"column{index}", len(kept))
        for index, (entry, feature) in enumerate(zip(manifest["features"], features, strict=True))
    ]
    geometry = stored_geometry(manifest, archive, features)
    require(geometry.metric in METRICS, "metric")
    y = archive.array("targets", "biufUSMm", kept.shape)
    y = y if manifest["labels"] is None else _decoded(manifest["labels"], y)
    model = _KINDS[manifest["kind"]](**_restored(manifest["parameters"]), n_jobs=n_jobs)
    vote = _restored(manifest["vote"])
    require(1 <= vote["n_neighbors"] <= len(kept), "k")
    names = [feature.name for feature in features] if manifest["has_names"] else None
    table = manifest["table"] and stored_layout(manifest, features)
    require(table is None or table.target is not None, "description of the table")
    meanings = [feature.meaning for feature in features]
    parts = Parts(features, geometry, vote, Columns(columns, meanings, names), y, kept, table)
    if (ids := manifest["ids"]) is not None:
        require(len(ids) == len(kept) and all(isinstance(one, str) for one in ids), "list of ids")
        parts = replace(parts, ids=np.array(ids, object))
    if "calibration" in archive:
        tested = floats(archive, "calibration")
        require(tested.ndim == 2, "calibration")
        parts = replace(parts, calibration=Calibration(*tested))
    classes = len(set(y.tolist())) if manifest["kind"] == "classifier" else 0
    if entry := manifest.get("sharpening"):
        parts = replace(parts, sharpening=Sharpening(float(entry["power"]), float(entry["floor"])))
        require(classes and 0 < min(entry.values()) <= max(entry.values()) < 100, "sharpening")
    if entry := manifest.get("adjustment"):
        require(parts.sharpening or not classes, "sharpening")
        parts = replace(
            parts, adjustment=stored_adjustment(entry, archive, features, len(kept), classes)
        )
    return model.restore(replace(parts, table=parts.layout()))


def load(path: str | os.PathLike[str], n_jobs: int | None = None) -> AutoKNN | ClusterModel:
    with reading(path, "model", VERSION) as archive:
        check_memory(4 * archive.size)
        manifest = migrated(archive.manifest)
        return (_clusters if manifest["kind"] == "clusters" else _model)(manifest, archive, n_jobs)


def load_predictor(path: str | os.PathLike[str]) -> AutoKNN:
    if isinstance(model := load(path), ClusterModel):
        raise ValueError(f"{path} holds clusters, which only `nearkin predict` can use")
    return model
