"""Saying what became of the missing cells."""

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, NUMBER, TEXT, VECTOR, Columns, is_blank
from nearkin.columns.notes import listed
from nearkin.columns.showing import shown
from nearkin.learn.auto.features import Feature
from nearkin.learn.auto.inputs import feature_names


def count_blanks(columns: Columns) -> Array:
    return np.array([is_blank(column).sum() for column in columns])


def blank_notices(features: list[Feature], blanks: Array) -> list[str]:
    """``blanks`` counts each feature's missing cells."""
    filled, unfilled = [], []
    for feature, count in zip(features, blanks, strict=True):
        cells = f"{count:,} in {feature.name!r}"
        if count and feature.role == NUMBER:
            filled.append(f"{cells} (with {shown(feature.statistics[1], feature.meaning.kind)})")
        elif count and feature.role == VECTOR:
            filled.append(f"{cells} (with the mean vector)")
        elif count and feature.role == CATEGORY:
            unfilled.append(cells)
    return [
        *([f"filled missing cells with their column's median: {listed(filled)}"] if filled else []),
        *([f"missing categories match no category: {listed(unfilled)}"] if unfilled else []),
    ]


def training_blank_notices(columns: Columns) -> list[str]:
    blanks, names = count_blanks(columns), feature_names(columns)
    some = [i for i in np.flatnonzero(blanks) if columns.meanings[i].role != TEXT]
    features = [Feature.fit(names[i], columns.meanings[i], columns[i]) for i in some]
    return blank_notices(features, blanks[some])
