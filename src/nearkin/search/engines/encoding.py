"""How the scan's filters see rows and queries: centred, scaled, and as float32 or bytes."""

from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

import numpy as np

from nearkin.kernels import encode
from nearkin.kernels.encode import ERROR, SQUARE, UNIT
from nearkin.kernels.metrics import TINY
from nearkin.kernels.scan import PROBE, Panel
from nearkin.kernels.tiles import BYTE_LANES, CHUNK, FLOAT_LANES, GROUP, LARGEST_CODE, chunk_shift
from nearkin.search import threads
from nearkin.search.checks import Array
from nearkin.search.spaces import Space

_ENCODED_AT_ONCE = 1 << 17  # values
_SAMPLE_ROWS = 64
_FLOAT32_ROUNDING = 2.0**-24


class Probes(NamedTuple):
    facts: Array  # of PROBE
    groups: Array  # [group, step, member]


def shuffled_places(count: int) -> Array:
    """An order in which every stretch is spread evenly over the rows, however they are sorted."""
    stride = int(count * 0.6180339887) | 1
    while gcd(stride, count) != 1:
        stride += 1
    return (np.arange(count, dtype=np.int64) * stride % count).astype(np.int32)


def _power_of_two_scale(sizes: Array) -> Array:
    return np.ldexp(1.0, np.clip(-np.frexp(sizes)[1], -1000, 1000))


def centred(
    points: Array, centre: Array, scale: float, places: Array | None = None
) -> tuple[Array, Array]:
    """Points, or those at ``places``, as padded float32, with their facts."""
    places = np.arange(len(points), dtype=np.int32) if places is None else places
    values = np.empty((len(places), -(-len(centre) // encode.LANES) * encode.LANES), np.float32)
    facts = np.empty((len(places), 3))
    encode.centre_points(points, places, centre, scale, values, facts)
    return values, facts


@dataclass(frozen=True)
class Encoder:
    """The float32 filter or, ``in_bytes``, the 8-bit one."""

    space: Space
    centre: Array
    scale: float
    in_bytes: bool

    @classmethod
    def fit(cls, space: Space, rows: Array, in_bytes: bool) -> "Encoder":
        # Both the centre and the scale ignore a sample's extremes, and so the data's outliers.
        sample = space.points(rows[np.linspace(0, len(rows) - 1, _SAMPLE_ROWS).astype(np.intp)])
        middle = np.sort(sample, axis=0)[_SAMPLE_ROWS // 8 : -_SAMPLE_ROWS // 8].astype(np.float64)
        centre = (middle / len(middle)).sum(axis=0)
        spread = (middle[-1] / 2 - middle[0] / 2).max() or np.abs(sample).max()
        return cls(
            space, centre, float(_power_of_two_scale(np.array(spread, np.float64))), in_bytes
        )

    @property
    def width(self) -> int:
        """The coordinates that a tile multiplies."""
        return len(self.centre)

    @property
    def lanes(self) -> int:
        return BYTE_LANES if self.in_bytes else FLOAT_LANES

    @property
    def steps(self) -> int:
        return -(-self.width // 2) + -(-self.width // CHUNK) if self.in_bytes else self.width

    @property
    def _shrink(self) -> float:
        """1 − γ, for the rounding of a tile's sums, of the squares and of the test."""
        return 1 - 1.1 * (self.width + 32) * _FLOAT32_ROUNDING

    @property
    def _least_relative_error(self) -> float:
        return 2.0**-7 if self.in_bytes else 1 - self._shrink

    @property
    def _shift(self) -> int:
        return chunk_shift(self.width) if self.in_bytes else 0

    @property
    def trust(self) -> float:
        """Errors point every which way, so a distance is off by about 1/√width of their bound."""
        return 1 + min(3 / self.width**0.5, 1) if self.space.is_tight else np.inf

    def floats(self, points: Array, places: Array | None = None) -> tuple[Array, Array]:
        return centred(points, self.centre, self.scale, places)

    def _codes(self, values: Array, facts: Array) -> Array:
        if self.space.norm == "l1":
            facts[:, ERROR] *= self.width**0.5
        if not self.in_bytes:
            return values
        count, padded = values.shape
        codes = np.empty((count, padded // 2 + -(-padded // CHUNK)), np.int16)
        encode.quantise(values, facts, self._shift, codes)
        return codes

    def panel(self, rows: Array, places: Array, workers: int = 1) -> Panel:
        lanes, steps, count = self.lanes, self.steps, -(-len(places) // self.lanes)
        strips = np.empty((count, steps, lanes), np.int16 if self.in_bytes else np.float32)
        facts = np.empty((count, 3, lanes), np.float32)
        whole = np.full(count * lanes, places[-1])
        whole[: len(places)] = places

        unit = 2.0 ** (self._shift - 16) if self.in_bytes else 1.0
        shrink = self._shrink if self.space.norm == "l2" else 0.0
        least = self._least_relative_error if self.space.norm == "dot" else 0.0

        def fill(block: slice) -> None:
            chosen = whole[block.start * lanes : block.stop * lanes]
            if self.space.is_identity:
                values, known = self.floats(rows, chosen)
            else:
                values, known = self.floats(self.space.points(rows.take(chosen, axis=0)))
            codes = self._codes(values, known)
            encode.interleave(codes, codes.shape[1], steps, lanes, strips[block])
            encode.strip_facts(known, lanes, unit, shrink, least, facts[block])

        most = _ENCODED_AT_ONCE // (lanes * rows.shape[1])
        threads.map_threads(fill, threads.shares(count, workers, most), workers)
        return Panel(strips, facts, places, steps, self._shift, self.trust)

    def probes(self, queries: Array, numbers: Array) -> Probes:
        points = self.space.points(queries.take(numbers, axis=0))
        padded = np.zeros(-(-len(numbers) // GROUP) * GROUP, PROBE)
        padded["threshold"] = np.nan  # which no row passes
        facts = padded[: len(numbers)]
        facts["query"] = numbers
        if self.space.norm == "dot":
            codes = self._aim_products(points, facts)
        else:
            values, known = self.floats(points)
            codes = self._codes(values, known)
            facts["scale"], facts["slack"] = self.scale, known[:, ERROR]
            if len(slacks := self.space.slacks(points)):
                with np.errstate(over="ignore"):
                    facts["slack"] += slacks * self.scale
            facts["error"] = facts["slack"]
            if self.space.norm == "l2":
                facts["gain"], facts["square"] = (
                    -2 * known[:, UNIT],
                    known[:, SQUARE] * self._shrink,
                )
            elif self.space.norm == "count":
                facts["gain"], facts["tolerance"], facts["scale"] = 1, 0, 1
            else:
                facts["gain"], facts["tolerance"] = self._shrink, 1
        return Probes(padded, self._grouped(codes))

    def _aim_products(self, points: Array, facts: Array) -> Array:
        """Bound −q·x, with rows centred on c and queries only scaled.

        q·(x − c) ≤ q̂·x̂ + ‖q̂‖ e_x + (e_q + γ‖q̂‖) ‖x − c‖. Each row's e_x is raised to at least
        ρ‖x − c‖, which turns the whole error into a tolerance times e_x. The limit takes in q·c.
        """
        scales = _power_of_two_scale(np.abs(points).max(axis=1))
        points = points * scales[:, None]
        values, known = centred(points, np.zeros(self.width), 1.0)
        codes, lengths = self._codes(values, known), known[:, SQUARE] ** 0.5
        errors = known[:, ERROR] + (1 - self._shrink) * lengths
        facts["gain"] = -known[:, UNIT]
        facts["tolerance"] = (lengths + errors / self._least_relative_error) / self._shrink
        with np.errstate(over="ignore", invalid="ignore"):
            facts["scale"] = scales * self.scale
            terms = points * (self.centre * self.scale)
            rounding = np.abs(terms).sum(axis=1) * (self.width + 8) * 2.0**-50
            slacks = terms.sum(axis=1) + rounding + TINY * facts["scale"]
        is_tame = np.isfinite(slacks) & (facts["scale"] > 1e-290)
        facts["slack"] = np.where(is_tame, slacks, np.inf)
        return codes

    def _grouped(self, codes: Array) -> Array:
        if self.in_bytes:
            raised = (codes.view(np.uint8) + np.uint8(LARGEST_CODE)).view(np.uint16)
            codes = (raised * np.uint32(0x10001)).view(np.int32)
        groups = np.zeros((-(-len(codes) // GROUP), self.steps, GROUP), codes.dtype)
        encode.interleave(codes, codes.shape[1], self.steps, GROUP, groups)
        return groups
