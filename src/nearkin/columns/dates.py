"""Dates, times and durations as days. A time with a zone is a moment, counted in UTC."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.cells import Distinct, matches
from nearkin.columns.typed import flags

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)
}
_NAME = f"(?P<name>{'|'.join(_MONTH_NUMBERS)})\\.?"
_YEAR, _FULL_YEAR = r"(?P<year>\d\d(?:\d\d)?)", r"(?P<year>[12]\d{3})"
_CLOCK = r"(?P<hour>\d{1,4}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
_HALF = "(?:[ \u202f]?(?P<half>[ap])m)?"
_ZONE = r"(?: ?(?:z|utc|gmt|(?P<east>[+-]\d\d):?(?P<east_minutes>\d\d)?))?"
_TIME = rf"(?:(?:,? +|t){_CLOCK}{_HALF}{_ZONE})?"
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
# In these, "one" and "two" are the day and the month, in an order that the column must settle.
_EITHER_WAY = (
    rf"(?P<one>\d\d?)[-/](?P<two>\d\d?)[-/]{_YEAR}{_TIME}",
    rf"(?P<one>\d\d?)\. ?(?P<two>\d\d?)\. ?{_FULL_YEAR}{_TIME}",
    rf"(?P<one>\d\d)\.(?P<two>\d\d)\.{_YEAR}{_TIME}",
)
_DATES = (
    _YEAR_FIRST + _TIME,
    *_EITHER_WAY,
    r"(?P<year>(?:19|20)\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)",
    rf"{_FULL_YEAR}[-/m](?P<month>\d\d)",
    rf"(?P<month>\d\d?)/{_FULL_YEAR}",
    rf"{_FULL_YEAR}[ -]?q(?P<quarter>[1-4])",
    rf"{_FULL_YEAR}[ -]{_NAME}",
    rf"(?:(?P<day>\d\d?)[ -])?{_NAME}[ -]{_FULL_YEAR}{_TIME}",
    rf"(?P<day>\d\d?)[ -]{_NAME}[ -]{_YEAR}{_TIME}",
    rf"{_NAME} (?P<day>\d\d?),? {_FULL_YEAR}{_TIME}",
    r"(?P<year>\d{4})年(?P<month>\d\d?)月(?:(?P<day>\d\d?)日)?" + _TIME,
)
_DURATION = rf"(?:(?P<days>-?\d+) days?,? ?\+?)?(?:{_CLOCK}{_HALF})?"
_ANY_DATE = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", form) for form in _DATES), re.I | re.A)
_LAST_SHORT_YEAR = 68  # of this century, as in POSIX
_SECONDS_PER_DAY = 86_400

Fields = dict[str, Array]  # each part of each text as a number, or NaN


def is_date(cell: str) -> bool:
    return bool(_ANY_DATE.fullmatch(cell.strip()))


def _as_numbers(name: str, texts: Any) -> Array:
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if name == "name":
        place = pc.index_in(texts, pa.array(list(_MONTH_NUMBERS), texts.type))
        texts = pa.array(list(_MONTH_NUMBERS.values())).take(place)
    elif name == "half":
        texts = pc.equal(texts, "p")
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _fields(texts: Any, forms: Iterable[str]) -> tuple[Array, Fields]:
    """Which texts have one of the forms, and their parts."""
    fields: Fields = defaultdict(lambda: np.full(len(texts), np.nan))
    is_matched = np.zeros(len(texts), bool)
    waiting = np.flatnonzero(matches(texts, r"\d[-/.: 年QqMm]|^\d{8}$|^[A-Za-z]+\.?[ -]\d"))
    for form in forms:
        if not len(waiting):
            break
        parts = pc.extract_regex(pc.ascii_lower(texts.take(waiting)), f"^{form}$")
        fits = flags(parts.is_valid())
        for part, values in zip(parts.type, parts.filter(fits).flatten(), strict=True):
            fields[part.name][waiting[fits]] = _as_numbers(part.name, values)
        is_matched[waiting[fits]], waiting = True, waiting[~fits]
    return is_matched, fields


def _seconds(fields: Fields) -> Array:
    hour = np.where(
        np.isnan(fields["half"]), fields["hour"], fields["hour"] % 12 + 12 * fields["half"]
    )
    hours, minutes, seconds = map(np.nan_to_num, (hour, fields["minute"], fields["second"]))
    east, east_minutes = np.nan_to_num(fields["east"]), np.nan_to_num(fields["east_minutes"])
    seconds += 3600 * (hours - east) + 60 * (minutes - np.copysign(east_minutes, east))
    return np.where((minutes < 60) & ~(fields["second"] >= 61), seconds, np.nan)


class Dates:
    """A column's different texts, read as dates."""

    def __init__(self, distinct: Distinct) -> None:
        self.is_date, self._fields = _fields(distinct.texts, _DATES)
        one, two = self._fields["one"], self._fields["two"]
        self.needs_order = bool((one != two)[~np.isnan(one)].any())
        days_first, days_second = distinct.counts[one > 12].sum(), distinct.counts[two > 12].sum()
        # Dates with points have the day first wherever they are written.
        has_points = matches(distinct.texts, r"^\d\d?\.")[self.is_date].any()
        self.day_first = (
            bool(days_first >= days_second) if days_first + days_second or has_points else None
        )

    def days(self, day_first: bool | None) -> Array:
        """Since 1970, or NaN for a text that is no date."""
        fields = self._fields
        day, month = (fields["one"], fields["two"]) if day_first else (fields["two"], fields["one"])
        month = np.fmax.reduce([month, fields["month"], fields["name"], 3 * fields["quarter"] - 2])
        day = np.nan_to_num(np.fmax(day, fields["day"]), nan=1)
        year = fields["year"] + np.select(
            [fields["year"] <= _LAST_SHORT_YEAR, fields["year"] < 100], [2000, 1900]
        )
        months = (
            np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
        )
        first, following = (
            start.astype("datetime64[D]").astype(np.int64)
            for start in (months, months + np.timedelta64(1, "M"))
        )
        is_valid = (
            (month >= 1)
            & (month <= 12)
            & (day >= 1)
            & (first + day <= following)
            & ~(fields["hour"] > 24)
        )
        seconds = (first + day - 1) * _SECONDS_PER_DAY + _seconds(fields)
        return np.where(is_valid, seconds / _SECONDS_PER_DAY, np.nan)


def duration_days(distinct: Distinct) -> Array:
    """Each text as a length of time or a time of day, or NaN."""
    is_matched, fields = _fields(distinct.texts, [_DURATION])
    seconds = np.nan_to_num(fields["days"]) * _SECONDS_PER_DAY + _seconds(fields)
    return np.where(is_matched, seconds / _SECONDS_PER_DAY, np.nan)
