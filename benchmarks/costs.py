"""Time the work that the cost model describes, on one thread, and print it beside the model."""

import argparse

import numpy as np

from benchmarks.harness import Contender, time_turn
from nearkin import Index, pairwise_distances
from nearkin.search import costs
from nearkin.search.metric_table import METRICS

ROWS, QUERIES, K = 50_000, 1000, 10


def jobs(columns):
    """Each piece of work's name, its modelled cycles, and the work."""
    X, Q = np.split(np.random.default_rng(0).random((ROWS + QUERIES, columns)), [ROWS])
    pair = costs.exact_pair(METRICS["euclidean"], columns)
    yield "exact pairs", pair * QUERIES * 500, lambda: pairwise_distances(Q, X[:500], n_jobs=1)
    if columns <= 8:
        tree = Index(X, algorithm="kd_tree", n_jobs=1)
        building = costs.tree_build(ROWS, columns)
        yield "tree build", building, lambda: Index(X, algorithm="kd_tree", n_jobs=1)
        yield "tree queries", QUERIES * costs.tree_query(ROWS, columns, K), lambda: tree.query(Q, K)
        return
    for name in ("float32", "int8"):
        scan = Index(X, n_jobs=1).prepare(name)
        scanning = QUERIES * costs.filtered_query(ROWS, columns, K, name == "int8")
        yield f"{name} scan", scanning, lambda scan=scan: scan.query(Q, K)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.costs", description=__doc__)
    parser.add_argument("gigahertz", type=float, help="the processor's clock while it works")
    hertz = parser.parse_args().gigahertz * 1e9
    print(f"{ROWS} rows, {QUERIES} queries, k = {K}\n\n| work | columns | measured / model |")
    print("|---|---|---|")
    for columns in (2, 8, 32, 256):
        for name, cycles, work in jobs(columns):
            work()
            seconds = time_turn(Contender(work), 0.3)["total"]
            print(f"| {name} | {columns} | {seconds * hertz / cycles:.2f} |")


if __name__ == "__main__":
    main()
