"""Describing clusters: their typical values, and what sets each apart from the whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import BOOLEAN, CATEGORY, DATE, DURATION, NUMBER, Columns, is_blank
from nearkin.columns.showing import shown
from nearkin.workflows.wording import number

_MAX_TRAITS = 4
_MIN_EFFECT = 0.4  # in standard deviations, or Cohen's h for shares
_MIN_ERRORS = 2.5  # so that a small cluster's accidents are not traits

type Trait = dict[str, Any]


def _share_effect(within: Array, overall: Array) -> Array:
    return 2 * (np.arcsin(np.sqrt(within)) - np.arcsin(np.sqrt(overall)))


def _amounts(name: str, kind: str, values: Array, labels: Array, k: int) -> Iterator[Trait]:
    """For each cluster: its mean, beside the whole's."""
    labels, values = labels[~np.isnan(values)], values[~np.isnan(values)]
    unit = np.abs(values).max(initial=0) or 1.0  # keeps the sums in range
    sizes, values = np.bincount(labels, minlength=k), values / unit
    means = np.bincount(labels, values, k) / np.maximum(sizes, 1)
    overall, spread = (values.mean(), values.std() or 1) if len(values) else (0, 1)
    is_time = kind in (DATE, DURATION)

    def words(value: float) -> str:
        if is_time:
            return shown(float(round(value) if kind == DATE and spread * unit > 7 else value), kind)
        return f"{value:.0%} true" if kind == BOOLEAN else number(value)

    for size, mean in zip(sizes, means, strict=True):
        effect = (mean - overall) / spread * bool(size)
        side = (("low", "high"), ("early", "late"))[kind == DATE][int(effect > 0)]
        yield {
            "column": name,
            "center": (words(mean * unit) if is_time else float(mean * unit)) if size else None,
            "effect": float(effect),
            "rows": int(size),
            "text": f"{side} {name}: {words(mean * unit)} (all rows: {words(overall * unit)})",
        }


def _categories(name: str, values: Array, labels: Array, k: int) -> Iterator[Trait]:
    """For each cluster: its commonest value, and the one that is most unusually common."""
    labels, values = labels[~is_blank(values)], values[~is_blank(values)].tolist()
    sizes, levels = np.bincount(labels, minlength=k), sorted(set(values))
    places = {level: place for place, level in enumerate(levels)}
    codes = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
    overall = np.bincount(codes) / max(len(codes), 1)
    for own in np.split(codes[np.argsort(labels, kind="stable")], np.cumsum(sizes)[:-1]):
        if not len(own):
            yield {"column": name, "center": None, "effect": 0.0, "rows": 0}
            continue
        seen, counts = np.unique(own, return_counts=True)
        shares, top = counts / len(own), counts.argmax()
        best = (effects := _share_effect(shares, overall[seen])).argmax()
        yield {
            "column": name,
            "center": f"{levels[seen[top]]} ({shares[top]:.0%})",
            "effect": float(effects[best]),
            "rows": len(own),
            "text": f"{name} {levels[seen[best]]}: {shares[best]:.0%} "
            f"(all rows: {overall[seen[best]]:.0%})",
        }


def _is_telling(trait: Trait) -> bool:
    size = abs(trait["effect"])
    return bool(size >= _MIN_EFFECT and size * trait["rows"] ** 0.5 >= _MIN_ERRORS)


def profiles(columns: Columns, labels: Array, k: int) -> list[dict[str, Any]]:
    """For each cluster: each column's typical value, and its traits, the most telling first."""
    by_column = []
    for name, meaning, values in zip(columns.names or [], columns.meanings, columns, strict=True):
        if meaning.role == NUMBER:
            by_column.append(list(_amounts(name, meaning.kind, values, labels, k)))
        elif meaning.role == CATEGORY:
            by_column.append(list(_categories(name, values, labels, k)))
    described = []
    for cluster in range(k):
        traits = [column[cluster] for column in by_column]
        telling = sorted(filter(_is_telling, traits), key=lambda one: -abs(one["effect"]))
        described.append(
            {
                "center": {one["column"]: one["center"] for one in traits},
                "traits": [
                    {key: one[key] for key in ("column", "effect", "text")}
                    for one in telling[:_MAX_TRAITS]
                ],
            }
        )
    return described
