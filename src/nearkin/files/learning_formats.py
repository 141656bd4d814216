"""Reading the text formats of learning tools: Weka's ARFF, and libsvm's."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from nearkin.columns.notes import Note
from nearkin.columns.table import Table, typed_table
from nearkin.files.errors import blaming_damage, check_width
from nearkin.files.options import ReadOptions
from nearkin.search.checks import check_fits

_ARFF_START = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\b", re.IGNORECASE)
_LIBSVM_LINE = re.compile(r"[-+.\deE]+(?:\s+(?:qid|\d+):[-+.\deE]+)*\s*(?:#.*)?")
_LIBSVM_SIGN = re.compile(r"\s\d+:\S+\s+\d+:")


def is_arff(start: str) -> bool:
    return bool(_ARFF_START.match(start))


def is_libsvm(start: str) -> bool:
    """Whether the lines are a label and then pairs such as 3:0.5, which are not times of day."""
    lines = [line.strip() for line in start.splitlines() if line.strip() and line[0] != "#"]
    if lines and not start.endswith("\n"):  # the last is cut short
        lines[-1] = lines[-1].rpartition(" ")[0] or "0"
    are_times = not re.search(r"\s\d+:(?!\d\d\s)", start + " ")
    return (
        bool(_LIBSVM_SIGN.search(start))
        and all(map(_LIBSVM_LINE.fullmatch, lines))
        and not are_times
    )


def arff_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    from scipy.io.arff import loadarff

    with blaming_damage(source, "an ARFF file of numeric, nominal and date attributes in ASCII"):
        text = file.read().decode(options.encoding).removeprefix("\ufeff")
        records, description = loadarff(io.StringIO(text, newline=None))
    check_width(source, len(names := description.names()))
    columns = []
    for name in names:
        values = records[name]
        if values.dtype.kind == "S":
            texts = np.char.strip(values.astype(str), "'\"")
            columns.append(pa.array(texts, mask=texts == "?").dictionary_encode())
        else:
            values = values.astype("datetime64[s]") if values.dtype.kind == "M" else values
            columns.append(pa.array(np.ascontiguousarray(values), from_pandas=True))
    yield typed_table(source, [name.strip("'\"") for name in names], columns)


def libsvm_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    """Column n is feature n, and the label comes last."""
    from sklearn.datasets import load_svmlight_file

    with blaming_damage(source, "a libsvm file"):
        # Counting from 0 keeps each feature's number the same in every file.
        features, labels = load_svmlight_file(file, zero_based=True)
    # A file has no way to say that its last features are all 0.
    first = int(0 not in features.indices)
    width = options.expected_widths[1] if options.expected_widths else features.shape[1] - first
    check_width(source, width + 1)
    check_fits(16 * len(labels) * width, f"the features in {source}", "use nearkin.Index in Python")
    extra = Note(
        f"{source}: left out the features past {width}, which the first table did not have"
    )
    notes = (extra,) * (features.shape[1] - first > width)
    features.resize(len(labels), first + width)
    columns = [*features[:, first:].T.toarray(order="C"), labels]
    yield replace(typed_table(source, None, list(map(pa.array, columns))), notices=notes)
