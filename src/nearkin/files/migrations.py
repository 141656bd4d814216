"""Bringing the manifest of an earlier model format up to date, one format at a time."""

from typing import Any

Manifest = dict[str, Any]


def _from_format_1(manifest: Manifest) -> None:
    if (table := manifest["table"]) is not None:
        percents = table.pop("percents")
        table["units"] = ["%" if position in percents else None for position in table["features"]]


def _from_format_2(manifest: Manifest) -> None:
    table = manifest["table"]
    for index, feature in enumerate(manifest["features"]):
        meaning = {"kind": feature.pop("role"), "times": "days"}
        if table is not None:
            meaning |= {
                "unit": table["units"][index],
                "decimal": table["decimal"],
                "times": "ticks",
            }
            if table["features"][index] in table["dates"]:
                meaning["kind"] = "date"
        feature |= {"meaning": meaning, "has_codewords": False}
    manifest |= {"vector_factors": [], "ids": None}
    manifest["table"] = table and {
        key: table[key] for key in ("columns", "has_names", "target", "features")
    }


def migrated(manifest: Manifest) -> Manifest:
    for migrate in (_from_format_1, _from_format_2)[manifest["version"] - 1 :]:
        migrate(manifest)
    return manifest
