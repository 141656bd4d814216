"""What ``nearkin search --save-index`` keeps beside an index: how to read and name rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.columns.matching import TableLayout
from nearkin.files import indexes
from nearkin.files.archives import Reader, reading, require
from nearkin.files.encoders import encoder_entries, stored_features, stored_geometry, stored_layout
from nearkin.files.pieces import Passed, as_arrow
from nearkin.learn.auto.records import RecordEncoder
from nearkin.search.index import Index


class Labels(NamedTuple):
    """What the output says about each row."""

    ids: Passed
    id_name: str | None
    shown: dict[str, Passed]


class Origin(NamedTuple):
    encoder: RecordEncoder
    layout: TableLayout
    labels: Labels


def save(index: Index, path: Path, origin: Origin) -> None:
    encoder, layout, labels = origin
    notes, arrays = encoder_entries(encoder.features, encoder.geometry, layout)
    columns = [labels.ids, *labels.shown.values()]
    batch = pa.record_batch(list(map(as_arrow, columns)), ["", *labels.shown])
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
        stream.write_batch(batch)
    notes |= {
        "metric": encoder.metric,
        "is_sketched": encoder.is_sketched,
        "id_name": labels.id_name,
        "has_types": [column.has_types for column in columns],
    }
    indexes.save(index, path, notes, arrays | {"labels": np.frombuffer(sink.getvalue(), np.uint8)})


def _origin(archive: Reader, count: int) -> Origin:
    notes = archive.manifest["table"]
    features = stored_features(notes, archive)
    geometry = notes["scale"] and stored_geometry(notes, archive, features)
    encoder = RecordEncoder(features, geometry, notes["metric"], bool(notes["is_sketched"]))
    batch = pa.ipc.open_stream(pa.py_buffer(archive.array("labels", "u"))).read_next_batch()
    batch.validate(full=True)
    require(len(batch) == count and isinstance(notes["id_name"], str | None), "list of labels")
    ids, *shown = map(Passed, batch.columns, notes["has_types"], strict=True)
    labels = Labels(ids, notes["id_name"], dict(zip(batch.schema.names[1:], shown, strict=True)))
    return Origin(encoder, stored_layout(notes, features), labels)


def load(path: Path) -> tuple[Index, Origin | None]:
    """An index that was saved from Python has no origin."""
    with reading(path, "index", indexes.VERSION) as archive:
        index = indexes.read(archive, False, None, None, {})
        return index, archive.manifest["table"] and _origin(archive, index.next_number)
