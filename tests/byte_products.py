"""Check the 8-bit filter's arithmetic, with nothing but NumPy, so that an emulator can run it."""

import numpy as np

from nearkin import Index
from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.instructions import (
    HAS_QUAD_PRODUCTS,
    HAS_SIGNED_PRODUCTS,
    add_byte_products,
)
from nearkin.kernels.machine.spans import Span
from nearkin.kernels.machine.vectors import load, store
from tests.oracle import assert_nearest, plain_distances


@kernel
def add_products(sums: Span, rows: Span, queries: Span):
    for query in range(len(queries)):
        store(sums, 0, add_byte_products(load(sums, 0, 32), load(rows, 0, 32), queries[query]))


def check(metrics):
    assert HAS_QUAD_PRODUCTS
    rng = np.random.default_rng(0)
    rows, queries = (rng.integers(-128, 128, (count, 4), np.int8) for count in (32, 500))
    add_products(sums := np.zeros(32, np.int32), rows.view(np.int32), queries.view(np.int32))
    factors = queries.view(np.int8 if HAS_SIGNED_PRODUCTS else np.uint8).astype(np.int64)
    np.testing.assert_array_equal(sums, (rows @ factors.T).sum(axis=1))
    X, Q = np.split(rng.standard_normal((2100, 70)), [2000])
    for metric in metrics:
        assert_nearest(
            Index(X, metric).prepare("int8").query(Q, 9), plain_distances(Q, X, metric), 9
        )
        print(f"{metric}: bit for bit", flush=True)


if __name__ == "__main__":
    assert HAS_SIGNED_PRODUCTS
    check(["euclidean", "manhattan", "inner_product"])
