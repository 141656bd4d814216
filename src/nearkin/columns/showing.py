"""A column's values as a user would write them."""

import datetime
from typing import Any

import numpy as np

from nearkin.columns.meanings import BOOLEAN, DATE, DURATION

_SHOWN_NUMBERS = 3  # of a vector


def shown(value: Any, kind: str) -> str:
    if isinstance(value, np.ndarray):
        first = ", ".join(f"{number:.3g}" for number in value[:_SHOWN_NUMBERS])
        return f"[{first}{', ...' * (len(value) > _SHOWN_NUMBERS)}]"
    if value is None or value != value:
        return ""
    if kind == DATE:
        return str(np.datetime64(round(value * 1440), "m")).replace("T", " ").removesuffix(" 00:00")
    if kind == DURATION:
        return str(datetime.timedelta(seconds=round(value * 86_400, 3)))
    if kind == BOOLEAN and value in (0, 1):
        return str(bool(value)).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)
