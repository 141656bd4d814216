"""The scan's rate beside the machine's best, a BLAS product: `python -m benchmarks.peak`."""

import timeit
from functools import partial

import numpy as np

import nearkin
from benchmarks import data
from benchmarks.search import check_nearest, shape

K = 10


def rate(operations, work):
    return operations / min(timeit.repeat(work, number=1, repeat=4)) / 1e9


def main():
    square = np.ones((3000, 3000), np.float32)
    peak = rate(2 * len(square) ** 3, lambda: square @ square)
    print(f"A float32 matrix product runs at {peak:.0f} Gop/s.\n")
    print("| rows × columns, queries, k | filter | Gop/s | share of that |\n|---|---|---|---|")
    for source in [
        ("gaussian", 100_000, 32),
        ("gaussian", 100_000, 128),
        ("gaussian", 30_000, 768),
    ]:
        X, Q = data.rows_and_queries(source, 1500)
        for name in ("float32", "int8"):
            search = partial(nearkin.Index(X).prepare(name).query, Q, K)
            check_nearest(X, Q, "euclidean", search())
            ours = rate(2 * X.size * len(Q), search)
            print(f"| {shape(X, Q, K)} | {name} | {ours:.0f} | {ours / peak:.0%} |")


if __name__ == "__main__":
    main()
