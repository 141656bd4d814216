"""How the scan's filters see rows and queries: centred, scaled, and as float32 or bytes."""

from dataclasses import dataclass
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, as_stored
from nearkin.kernels.distance.formulas import TINY
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.machine.spans import aligned
from nearkin.kernels.scan import encode
from nearkin.kernels.scan.encode import Frame, Terms
from nearkin.kernels.scan.layout import (
    BYTE_LANES,
    ERROR,
    FLOAT_LANES,
    GROUP,
    NO_ROW_PASSES,
    QUERY_TERMS,
    PackedRows,
)
from nearkin.kernels.scan.quantise import quantise, quantise_evenly
from nearkin.kernels.scan.tiles import chunk_shift
from nearkin.kernels.scan.words import (
    CHUNK,
    CHUNK_STEPS,
    FLOAT_UNIT,
    LARGEST_EVEN_CODE,
    QUERY_OFFSET,
    WORD,
    WORD_CODES,
)
from nearkin.search import threads
from nearkin.search.spaces import Space

_RUN, _MIN_ROWS_IN_RUNS, _MAX_BYTES_IN_RUNS = 16, 1 << 17, 256
_ENCODED_AT_ONCE = 1 << 18  # values
_SAMPLE_ROWS = 64
_HEADROOM = 1.3  # beyond the range of a sample's widest column
_KEY_ROUNDING = 2.0**-13  # per column, for taking the error off a whole number in float32
_FLOAT32_ROUNDING = 2.0**-24


def shuffled_places(count: int, first: int = 0) -> Array:
    """An order in which every stretch is spread evenly over the rows, however they are sorted.

    With ``first``, only so many of it.
    """
    stride = int(count * 0.6180339887) | 1
    while gcd(stride, count) != 1:
        stride += 1
    places = np.arange(min(first or count, count)) * stride
    return (places - places // count * count).astype(np.int32)  # NumPy's % is much slower


def scanned_places(rows: Array) -> Array:
    """``shuffled_places``, but many short rows stay in runs, which are far quicker to read."""
    count = len(rows)
    if count < _MIN_ROWS_IN_RUNS or rows.shape[1] * rows.itemsize > _MAX_BYTES_IN_RUNS:
        return shuffled_places(count)
    runs = shuffled_places(count // _RUN)[:, None] * _RUN + np.arange(_RUN, dtype=np.int32)
    return np.append(runs, np.arange(runs.size, count, dtype=np.int32))


def power_of_two_scale(sizes: Any) -> Any:
    """What brings float64 sizes near 1 without rounding anything."""
    return np.ldexp(1.0, np.minimum(np.maximum(-np.frexp(sizes)[1], -1000), 1000))


class Panels(NamedTuple):
    """Rows as the tiles read them, filled up to a multiple of 32."""

    values: Array  # [panel, step, lane], of float32 or of words of codes
    stats: Array  # [UNIT | SQUARE | ERROR, row]

    def groups(self, count: int) -> Array:
        """The first rows, laid out as queries are."""
        (_, steps, lanes), in_bytes = self.values.shape, self.values.dtype == WORD
        groups = np.zeros((-(-count // GROUP), steps, GROUP), np.int32 if in_bytes else np.float32)
        words = self.values.view(f"u{self.values.itemsize}")
        encode.regroup(words, steps, lanes, count, groups.view(np.uint32))
        return groups


def centred(points: Array, frame: Frame | None = None, places: Array | None = None) -> Panels:
    """Points, or those at ``places``, as float32."""
    places = np.arange(len(points), dtype=np.int32) if places is None else places
    count, width = -(-len(places) // BYTE_LANES) * BYTE_LANES, points.shape[1]
    values = aligned((count // FLOAT_LANES, width, FLOAT_LANES), np.float32)
    panels = Panels(values, np.empty((3, count)))
    frame = frame or Frame(np.zeros(width), 1.0)
    encode.centre_points(as_stored(points), places, frame, np.empty(BATCH * (width + 1)), *panels)
    return panels


@dataclass(frozen=True)
class Encoder:
    """The float32 filter or, ``in_bytes``, the 8-bit one."""

    space: Space
    centre: Array
    scale: float
    in_bytes: bool

    @classmethod
    def fit(cls, space: Space, rows: Array, in_bytes: bool) -> Encoder:
        # Both the centre and the scale ignore a sample's extremes, and so the data's outliers.
        sample = space.points(rows[np.arange(_SAMPLE_ROWS) * len(rows) // _SAMPLE_ROWS])
        columns = np.array(sample.T, order="C")
        columns.sort()
        if in_bytes and space.norm == "l1":
            return EvenEncoder.spanning(space, *columns[:, [1, -2]].T.astype(np.float64))
        middle = columns[:, _SAMPLE_ROWS // 8 : -_SAMPLE_ROWS // 8].astype(np.float64)
        centre = (middle / middle.shape[1]).sum(axis=1)
        spread = (middle[:, -1] / 2 - middle[:, 0] / 2).max() or np.abs(sample).max()
        return cls(space, centre, float(power_of_two_scale(np.float64(spread))), in_bytes)

    @property
    def width(self) -> int:
        """The coordinates that a tile multiplies."""
        return len(self.centre)

    @property
    def lanes(self) -> int:
        return BYTE_LANES if self.in_bytes else FLOAT_LANES

    @property
    def steps(self) -> int:
        if not self.in_bytes:
            return self.width
        return -(-self.width // WORD_CODES) + -(-self.width // CHUNK)

    @property
    def _shrink(self) -> float:
        """1 − γ, for the rounding of a tile's sums, of the squares and of the test."""
        return 1 - 1.1 * (self.width + 32) * _FLOAT32_ROUNDING

    @property
    def _min_relative_error(self) -> float:
        return 2.0**-7 if self.in_bytes else 1 - self._shrink

    @property
    def _shift(self) -> int:
        return chunk_shift(self.width) if self.in_bytes else 0

    @property
    def _terms(self) -> Terms:
        unit, norm = 2**self._shift * FLOAT_UNIT if self.in_bytes else 1.0, self.space.norm
        if norm == "l2":
            return Terms(unit, self._shrink, -1.0, 0.0)
        return Terms(unit, 0.0, 0.0, self._min_relative_error if norm == "dot" else 0.0)

    @property
    def trust(self) -> float:
        """Errors point every which way, so a distance is off by about 1/√width of their bound."""
        return 1 + min(3 / self.width**0.5, 1) if self.space.is_tight else np.inf

    def floats(self, rows: Array, places: Array) -> Panels:
        if (form := self.space.form) is not None:
            return centred(rows, Frame(self.centre, self.scale, form), places)
        return centred(self.space.points(rows[places]), Frame(self.centre, self.scale))

    def _coded(self, floats: Panels, is_query: bool, codes: Array | None = None) -> Panels:
        values, stats = floats
        if self.space.norm == "l1":
            stats[ERROR] *= self.width**0.5
        if not self.in_bytes:
            if codes is not None:
                codes[:] = values[: len(codes)]
            return floats
        if codes is None:
            codes = np.empty((len(values) // 2, self.steps, BYTE_LANES), WORD)
        self._quantise(floats, is_query, codes)
        return Panels(codes, stats)

    def _quantise(self, floats: Panels, is_query: bool, codes: Array) -> None:
        raised = QUERY_OFFSET * is_query
        quantise(floats.values, self.width, self._shift, raised, floats.stats, codes)

    def packed(self, rows: Array, places: Array, workers: int = 1) -> PackedRows:
        lanes, count = self.lanes, -(-len(places) // BYTE_LANES) * BYTE_LANES
        dtype = WORD if self.in_bytes else np.float32
        panels = aligned((count // lanes, self.steps, lanes), dtype)
        row_terms = aligned((count // lanes, 3, lanes), np.float32)

        def fill(block: slice) -> None:
            own = slice(block.start // lanes, block.stop // lanes)
            stats = self._coded(self.floats(rows, places[block]), False, panels[own]).stats
            encode.write_row_terms(stats, lanes, self._terms, row_terms[own])

        most = _ENCODED_AT_ONCE // rows.shape[1]
        threads.map_threads(fill, threads.shares(count, workers, most, BYTE_LANES), workers)
        return PackedRows(
            panels, row_terms, places, steps=self.steps, shift=self._shift, trust=self.trust
        )

    def queries(self, queries: Array, numbers: Array) -> tuple[Array, Array]:
        """Some queries' ``QUERY_TERMS``, with spares, and values as [group, step, member]."""
        count, space = len(numbers), self.space
        padded = np.zeros(count + GROUP, QUERY_TERMS)
        padded["threshold"] = NO_ROW_PASSES
        terms = padded[:count]
        if space.norm == "dot":
            return padded, self._aim_products(queries[numbers], terms).groups(count)
        coded = self._coded(self.floats(queries, numbers), is_query=True)
        units, squares, errors = coded.stats[:, :count]
        if space.has_slacks:
            with np.errstate(over="ignore"):
                errors += space.slacks(space.points(queries[numbers])) * self.scale
        terms["scale"], terms["slack"], terms["error"] = self.scale, errors, errors
        self._aim(terms, units, squares)
        return padded, coded.groups(count)

    def _aim(self, terms: Array, units: Array, squares: Array) -> None:
        if self.space.norm == "l2":
            terms["gain"], terms["square"] = -2 * units, squares * self._shrink
        elif self.space.norm == "count":
            terms["gain"], terms["tolerance"], terms["scale"] = 1, 0, 1
        else:
            terms["gain"], terms["tolerance"] = self._shrink, 1

    def _aim_products(self, points: Array, terms: Array) -> Panels:
        """Bound −q·x, with rows centred on c and queries only scaled.

        q·(x − c) ≤ q̂·x̂ + ‖q̂‖ e_x + (e_q + γ‖q̂‖) ‖x − c‖. Each row's e_x is raised to at least
        ρ‖x − c‖, which turns the whole error into a tolerance times e_x. The limit takes in q·c.
        """
        scales = power_of_two_scale(np.abs(points).max(axis=1))
        points = points * scales[:, None]
        coded = self._coded(centred(points), is_query=True)
        units, squares, errors = coded.stats[:, : len(points)]
        lengths = squares**0.5
        errors = errors + (1 - self._shrink) * lengths
        terms["gain"] = -units
        terms["tolerance"] = (lengths + errors / self._min_relative_error) / self._shrink
        with np.errstate(over="ignore", invalid="ignore"):
            terms["scale"] = scales * self.scale
            products = points * (self.centre * self.scale)
            rounding = np.abs(products).sum(axis=1) * (self.width + 8) * 2.0**-50
            slacks = products.sum(axis=1) + rounding + TINY * terms["scale"]
        is_tame = np.isfinite(slacks) & (terms["scale"] > 1e-290)
        terms["slack"] = np.where(is_tame, slacks, np.inf)
        return coded


class EvenEncoder(Encoder):
    """The 8-bit filter for the Manhattan norm, with one unit for all rows and queries.

    ‖q̂ − x̂‖₁ = Σ q̂ + Σ x̂ − 2 Σ min(q̂, x̂), in whole numbers that float32 holds exactly. The limit
    takes in Σ q̂. What a code cannot reach is clipped, and counts as its error.
    """

    @classmethod
    def spanning(cls, space: Space, lows: Array, highs: Array) -> EvenEncoder:
        reach = min(max(float((highs / 2 - lows / 2).max()), 1e-290), 1e290) * _HEADROOM
        return cls(space, lows / 2 + highs / 2, LARGEST_EVEN_CODE / reach, True)

    @property
    def _shift(self) -> int:
        return max(chunk_shift(self.width) - 1, 0)

    @property
    def _terms(self) -> Terms:
        return Terms(2**self._shift * FLOAT_UNIT, 1.0, 0.0, 0.0)

    def _quantise(self, floats: Panels, is_query: bool, codes: Array) -> None:
        quantise_evenly(floats.values, self.width, self._shift, floats.stats, codes)

    def _aim(self, terms: Array, units: Array, sums: Array) -> None:
        terms["gain"], terms["tolerance"] = -2, 1
        terms["slack"] += _KEY_ROUNDING * self.width - sums
        # Each chunk's sum is rounded up, and widening it adds up to one more.
        terms["error"] += 2 * (self.steps // CHUNK_STEPS + 2) * 2**self._shift / self.trust
