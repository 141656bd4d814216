"""A model's trend, and how it adjusts neighbours, as a model file holds them."""

from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.files.archives import Reader, require
from nearkin.files.encoders import floats
from nearkin.learn.auto.adjusting import Adjustment, Blend, axes_of
from nearkin.learn.auto.features import Feature
from nearkin.learn.trend.links import LINKS
from nearkin.learn.trend.model import Trend


def adjustment_entries(adjustment: Adjustment) -> tuple[dict[str, Any], dict[str, Array]]:
    trend = adjustment.trend
    entry = {name: getattr(trend, name) for name in ("link", "centre", "scale", "outputs")}
    arrays = {f"table{feature}": table for feature, table in trend.tables.items()}
    arrays |= {f"grid{one}_{other}": grid for (one, other), grid in trend.grids.items()}
    return (
        entry | adjustment.blend._asdict() | {"pairs": list(trend.grids)},
        arrays | {"intercept": trend.intercept, "fits": adjustment.fits},
    )


def stored_adjustment(
    entry: dict[str, Any], archive: Reader, features: list[Feature], rows: int, classes: int
) -> Adjustment:
    """``classes`` is 0 for amounts."""
    axes = axes_of(features)
    intercept, fits = floats(archive, "intercept"), archive.array("fits", "i", (rows,))
    (width,), outputs = intercept.shape, classes if classes > 2 else 1
    is_known = entry["link"] in LINKS and (entry["link"] == "logit") == (classes > 1)
    require(is_known and axes and entry["outputs"] == outputs, "trend")
    require(fits.min() >= 0 and (int(fits.max()) + 1) * outputs <= width, "list of folds")
    tables = {
        index: floats(archive, f"table{index}", (len(axis.effects), width))
        for index, axis in axes.items()
    }
    grids = {
        (one, other): floats(
            archive, f"grid{one}_{other}", (axes[one].grid_size, axes[other].grid_size, width)
        )
        for one, other in entry["pairs"]
    }
    numbers = [float(entry[name]) for name in ("centre", "scale", *Blend._fields)]
    require(np.isfinite(numbers).all(), "trend")
    trend = Trend(entry["link"], numbers[0], numbers[1], outputs, intercept, tables, grids)
    return Adjustment(trend, Blend(*numbers[2:]), fits)
