import numpy as np
import pytest

from nearkin.kernels.machine import vectors as v
from nearkin.kernels.machine.bitmasks import bits, count_bits, lowest_bit, set_lanes
from nearkin.kernels.machine.compiler import kernel

LANES = 8
log1p = v.c_function("log1p")


@kernel
def lane_by_lane(left: object, right: object, results: object) -> None:
    x, y = v.load(left, 0, LANES), v.load(right, 0, LANES)
    v.store(results, 0, x * y + x)
    v.store(results, LANES, v.sqrt(abs(x)) / y)
    v.store(results, 2 * LANES, v.maximum(v.minimum(x, y), -0.5))
    v.store(results, 3 * LANES, v.select(x < y, x, 7.0))


@kernel
def across_lanes(values: object, places: object, results: object) -> None:
    x = v.gather(values, v.load(places, 0, LANES), 0)
    v.store(results, 0, log1p(x))
    results[LANES], results[LANES + 1] = v.smallest(x), v.largest(x)


@kernel
def describe_mask(values: object, lanes: object) -> tuple[int, int, int]:
    bitmask = bits(v.load(values, 0, LANES) > 0)
    v.store(lanes, 0, set_lanes(bitmask))
    return bitmask, count_bits(bitmask), lowest_bit(bitmask)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_rounds_as_numpy_does_with_nothing_fused(rng, dtype):
    for x, y in rng.standard_normal((50, 2, LANES)).astype(dtype):
        lane_by_lane(x, y, results := np.empty((4, LANES), dtype))
        clipped = np.maximum(np.minimum(x, y), -0.5)
        expected = [x * y + x, np.sqrt(abs(x)) / y, clipped, np.where(x < y, x, 7)]
        np.testing.assert_array_equal(results, expected)


def test_gathering_reducing_and_calling_the_maths_library(rng):
    values, places = rng.random(100), rng.integers(100, size=LANES)
    across_lanes(values, places, results := np.empty(LANES + 2))
    np.testing.assert_allclose(results[:LANES], np.log1p(values[places]), rtol=1e-15)
    assert list(results[LANES:]) == [values[places].min(), values[places].max()]


def test_every_bitmask_names_its_lanes():
    for bitmask in range(1, 2**LANES):
        values, lanes = (bitmask >> np.arange(LANES) & 1) * 1.0, np.empty(LANES, np.int32)
        expected = np.flatnonzero(values)
        assert describe_mask(values, lanes) == (bitmask, len(expected), expected[0])
        np.testing.assert_array_equal(lanes[: len(expected)], expected)
