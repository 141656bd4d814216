"""Writing numbers as a column's others are written."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.typed import is_numeric

MAX_DECIMALS = 9
_NUMBER = re.compile(r"(.*?)([.,]?\d(?:[\d.,'’\s]*\d)?)([eE][-+]?\d+)?(.*)", re.S)


def decimals_of(values: Array) -> Array:
    """The fewest decimals that write each number. Round hundreds have -2."""
    decimals = np.full(len(values), MAX_DECIMALS)
    for places in range(MAX_DECIMALS - 1, -MAX_DECIMALS, -1):
        with np.errstate(over="ignore", invalid="ignore"):
            decimals[np.abs(values.round(places) - values) <= 1e-13 * np.abs(values)] = places
    return decimals


def _rounded(amounts: Array, known: Array) -> Array:
    places = int(np.quantile(decimals_of(known), 0.9, method="higher"))
    if places < MAX_DECIMALS and np.abs(amounts).max() < 1e15:
        return amounts.round(max(places, 0)) + 0.0
    return np.array([float(f"{amount:.7g}") for amount in amounts])


def _like(example: str, size: float, mark: str) -> str:
    """A number of this size, with the example's sign, unit, grouping and decimals."""
    parts = _NUMBER.fullmatch(example.strip())
    if parts is None:  # such as "none" for 0
        return f"{size:.15g}".replace(".", mark)
    before, digits, exponent, after = parts.groups()
    whole, _, fraction = digits.partition(mark)
    if exponent:
        return before + f"{size:.{max(len(fraction), 2)}e}".replace(".", mark) + after
    places = max(len(fraction), -int(Decimal(repr(size)).normalize().as_tuple().exponent))
    grouping, width = re.sub(r"\d", "", whole)[:1], len(whole) * whole.startswith("0")
    ours, _, decimals = f"{size:,.{places}f}".partition(".")
    return (
        before
        + ours.replace(",", grouping).zfill(width)
        + (mark + decimals) * bool(decimals)
        + after
    )


def number_cells(column: Any, rows: Array, known: Array, amounts: Array, mark: str | None) -> Any:
    """Cells for the ``amounts``, in a column that has the ``known`` values in these ``rows``."""
    amounts = _rounded(amounts, known)
    if isinstance(column, np.ndarray):
        return amounts.tolist()
    if is_numeric(column.type) or pa.types.is_decimal(column.type):
        return pa.array(amounts).cast(column.type, safe=False)
    order, texts = np.argsort(known), []
    ascending = known[order]
    # The model for each is the next value away from 0, so it has the same sign.
    places = np.where(
        amounts < 0, ascending.searchsorted(amounts, "right") - 1, ascending.searchsorted(amounts)
    ).clip(0, len(known) - 1)
    examples = column.take(rows[order[places]]).to_pylist()
    for example, amount, model in zip(examples, amounts.tolist(), ascending[places], strict=True):
        is_alike = (amount < 0) == (model < 0)
        texts.append(
            _like(str(example), abs(amount), mark or ".")
            if is_alike
            else _like("", amount, mark or ".")
        )
    return pa.array(texts, column.type)
