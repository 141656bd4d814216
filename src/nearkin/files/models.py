"""Model files: a zip of JSON and plain arrays, with no pickle. See docs/model-format.md."""

import io
import json
import math
import os
import tokenize
import zipfile
import zlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nearkin import __version__
from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import CATEGORY, KINDS, NUMBER, TEXT, VECTOR, Columns, Meaning
from nearkin.files.migrations import migrated
from nearkin.files.safe_output import replacing
from nearkin.learn.auto.base import METRICS, AutoKNN
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.learn.auto.features import Feature
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.intervals import Calibration
from nearkin.learn.auto.parts import Parts
from nearkin.learn.auto.scaling import SCALES, Scaling
from nearkin.search.checks import check_fits

FORMAT, VERSION = "nearkin model", 3
_MANIFEST = "model.json"
_KINDS = {"classifier": AutoKNNClassifier, "regressor": AutoKNNRegressor}
_MAX_EXPANSION = 200  # nearkin stores entries as they are, but a user may have zipped them again
_DAMAGE = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, SyntaxError,
    TypeError, ValueError, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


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
    """Write a fitted ``AutoKNNClassifier`` or ``AutoKNNRegressor`` to one file.

    The file contains the training rows. It is replaced whole or not at all.
    """
    if not isinstance(model, AutoKNNClassifier | AutoKNNRegressor):
        raise TypeError(
            f"save takes an AutoKNNClassifier or AutoKNNRegressor, not {type(model).__name__}"
        )
    manifest, arrays = _entries(model)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(
                    entry, np.ascontiguousarray(array), (1, 0), allow_pickle=False
                )


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} is not valid")


def _array(
    archive: zipfile.ZipFile, name: str, kinds: str, shape: tuple[int, ...] | None = None
) -> Array:
    # The header is not trusted with how much memory to take.
    stream = io.BytesIO(content := archive.read(f"{name}.npy"))
    _require(np.lib.format.read_magic(stream) == (1, 0), name)
    stated, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    _require(dtype.kind in kinds and not is_fortran and shape in (None, stated), name)
    array = np.frombuffer(content, dtype, math.prod(stated), stream.tell()).reshape(stated)
    return array.astype(np.float64 if kinds == "f" else dtype.newbyteorder("="))


def _decoded(values: list[Any], codes: Array) -> Array:
    _require(codes.min() >= 0, "list of codes")
    return np.fromiter(values, object, len(values))[codes]


def _meaning(entry: dict[str, Any]) -> Meaning:
    meaning = Meaning(**entry)
    _require(meaning.kind in KINDS and isinstance(meaning.unit, str | None), "kind of column")
    _require(meaning.decimal in (None, ".", ","), "decimal mark")
    return meaning


def _feature(
    entry: dict[str, Any], archive: zipfile.ZipFile, index: int, count: int
) -> tuple[Feature, Array]:
    name, levels, values = entry["name"], entry["levels"], entry["values"]
    _require(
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


def _model(manifest: dict[str, Any], archive: zipfile.ZipFile) -> AutoKNN:
    kept = _array(archive, "rows", "i")
    _require(kept.ndim == 1 and len(kept) and (np.diff(kept) > 0).all(), "list of rows")
    read = [
        _feature(entry, archive, index, len(kept))
        for index, entry in enumerate(manifest["features"])
    ]
    features, columns = [feature for feature, _ in read], [column for _, column in read]
    width = sum(feature.role == NUMBER for feature in features)
    centre, factor = (_array(archive, name, "f", (width,)) for name in ("centre", "factor"))
    _require(manifest["scale"] in SCALES and manifest["metric"] in METRICS, "scale or metric")
    projection = (
        _array(archive, "projection", "f") if "projection.npy" in archive.namelist() else None
    )
    _require(projection is None or projection.shape[1:] in ((), projection.shape[:1]), "projection")
    scaling = Scaling(manifest["scale"], centre, factor, _array(archive, "knots", "f"))
    geometry = Geometry(
        scaling,
        manifest["metric"],
        float(manifest["flag_size"]),
        projection,
        float(manifest["text_weight"]),
        tuple(map(float, manifest["vector_factors"])),
    )
    _require(len(geometry.vector_factors) == sum(one.role == VECTOR for one in features), "vectors")
    y = _array(archive, "targets", "biufUSMm", kept.shape)
    y = y if manifest["labels"] is None else _decoded(manifest["labels"], y)
    model = _KINDS[manifest["kind"]](**_restored(manifest["parameters"]))
    vote = _restored(manifest["vote"])
    _require(1 <= vote["n_neighbors"] <= len(kept), "k")
    names = [feature.name for feature in features] if manifest["has_names"] else None
    table = manifest["table"] and TableLayout(**manifest["table"])
    _require(table is None or _describes_table(table, len(features)), "description of the table")
    meanings = [feature.meaning for feature in features]
    parts = Parts(features, geometry, vote, Columns(columns, meanings, names), y, kept, table)
    if (ids := manifest["ids"]) is not None:
        _require(len(ids) == len(kept) and all(isinstance(one, str) for one in ids), "list of ids")
        parts = replace(parts, ids=np.array(ids, object))
    if "calibration.npy" in archive.namelist():
        tested = _array(archive, "calibration", "f")
        _require(tested.ndim == 2, "calibration")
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


def load(path: str | os.PathLike[str]) -> AutoKNN:
    """Read a model that ``save`` or ``nearkin train`` wrote. No code in the file is run."""
    with open(path, "rb") as file:
        is_ours = _MANIFEST.encode() in file.read(64)
        try:
            archive = zipfile.ZipFile(file)
            unpacked = sum(entry.file_size for entry in archive.infolist())
            _require(unpacked <= _MAX_EXPANSION * os.fstat(file.fileno()).st_size, "unpacked size")
            manifest = json.loads(archive.read(_MANIFEST))
            is_ours = manifest["format"] == FORMAT
            _require(is_ours and manifest["version"] >= 1, "format")
            if manifest["version"] <= VERSION:
                check_fits(4 * unpacked, "the model", "it cannot be loaded on this machine")
                return _model(migrated(manifest), archive)
        except _DAMAGE as error:
            problem = (
                f"is damaged or cut short ({error})" if is_ours else "is not a nearkin model file"
            )
            raise ValueError(f"{path} {problem}") from None
    raise ValueError(
        f"{path} is in model format {manifest['version']}, from a newer nearkin; this one reads up "
        f"to format {VERSION}. Upgrade nearkin to open it"
    )
