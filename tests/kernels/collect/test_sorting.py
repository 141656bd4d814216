import numpy as np
import pytest

from nearkin.kernels.collect.sorting import SORT_LANES, Pairs, key_at_rank, sort_first
from nearkin.kernels.machine.compiler import kernel

# On both sides of each size at which the method changes.
COUNTS = [1, 2, 7, 8, 9, 31, 32, 33, 143, 144, 145, 255, 256, 257, 3000]
KEYS = {
    "spread": lambda rng, count: rng.standard_normal(count),
    "ties": lambda rng, count: rng.integers(3, size=count) * 1.0,
    "equal": lambda rng, count: np.ones(count),
    "nearly equal": lambda rng, count: np.append(1e9, 1 + rng.random(count - 1) * 1e-14),
    "infinite": lambda rng, count: np.where(rng.random(count) < 0.3, np.inf, rng.random(count)),
}


@kernel
def sort(pairs: Pairs, count: int, wanted: int, spare: Pairs) -> None:
    sort_first(pairs, count, wanted, spare)


@kernel
def ranked(keys: object, count: int, rank: int) -> float:
    return key_at_rank(keys, count, rank)


def padded(keys, items):
    return Pairs(np.pad(keys, (0, SORT_LANES)), np.pad(items, (0, SORT_LANES)))


@pytest.mark.parametrize("kind", KEYS)
def test_the_first_pairs_come_out_as_numpy_sorts_them(rng, kind):
    for count in COUNTS:
        keys, items = KEYS[kind](rng, count), rng.permutation(count)
        for wanted in {1, count // 2 + 1, count}:
            pairs, order = padded(keys, items), np.lexsort((items, keys))[:wanted]
            sort(pairs, count, wanted, padded(keys, items))
            np.testing.assert_array_equal(pairs.keys[:wanted], keys[order])
            np.testing.assert_array_equal(pairs.items[:wanted], items[order])


@pytest.mark.parametrize("kind", ["spread", "ties", "equal"])
def test_a_ranked_key_is_never_too_small_and_hardly_too_large(rng, kind):
    for count in COUNTS:
        keys = KEYS[kind](rng, count)
        for rank in {1, count // 2 + 1, count}:
            found, exact = (
                ranked(np.pad(keys, (0, SORT_LANES)), count, rank),
                np.sort(keys)[rank - 1],
            )
            assert exact <= found <= exact + np.ptp(keys) / 100
