import numpy as np
import pytest

from nearkin.kernels.scan.layout import ERROR, SQUARE, UNIT
from nearkin.kernels.scan.quantise import quantise
from nearkin.kernels.scan.tiles import chunk_shift
from nearkin.kernels.scan.words import CHUNK, CHUNK_STEPS, LARGEST_CODE, WORD, WORD_CODES, lane_of
from nearkin.search.engines.encoding import centred
from tests.oracle import make_data

ROWS = 32  # one panel


@pytest.mark.parametrize("columns", [1, 2, 63, 64, 65, 300])
@pytest.mark.parametrize("kind", ["normal", "grid", "scales", "zeros", "offset"])
def test_each_row_is_within_its_error_of_its_codes(rng, kind, columns):
    points = make_data(rng, kind, ROWS, columns)
    values, stats = centred(points)
    words = np.zeros((-(-columns // WORD_CODES) + -(-columns // CHUNK), ROWS), WORD)
    quantise(values, columns, chunk_shift(columns), 0, stats, words)

    # Each chunk is led by a word that is no code.
    words = words[np.arange(len(words)) % CHUNK_STEPS != 0]
    lanes = [lane_of.py_func(row) for row in range(ROWS)]
    codes = np.ascontiguousarray(words.T[lanes]).view(np.int8)[:, :columns]
    stand_ins = codes * stats[UNIT][:, None]
    misses = np.linalg.norm(points - stand_ins, axis=1)
    assert np.abs(codes).max() <= LARGEST_CODE
    assert (misses <= stats[ERROR]).all()
    assert (stats[ERROR] <= misses + 1e-3 * np.linalg.norm(points, axis=1) + 1e-9).all()
    np.testing.assert_allclose(stats[SQUARE], (stand_ins**2).sum(axis=1), rtol=1e-5)
