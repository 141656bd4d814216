"""Time and memory at ten times the size: `python -m benchmarks.scaling`."""

import tempfile
import time
import tracemalloc

import numpy as np

import nearkin
from benchmarks import data
from benchmarks.harness import duration


def classes(X):
    return (X[:, 0] + X[:, 1] > 1).astype(int)


def grown(X):
    index = nearkin.Index(X[:1000])
    for start in range(1000, len(X), 1000):
        index.add(X[start : start + 1000])
        index.remove(range(start, start + 100))
        index.query(X[:10], 5)


def nearest(X):
    nearkin.Index(X).query(None, 10)


def within(X):
    radius = (30 / len(X) * 3 / 4 / np.pi) ** (1 / 3)
    nearkin.Index(X).neighborhoods(None, radius)


def periodic_pairs(X):
    nearkin.Index(X, boxsize=1).pairs((7 / len(X)) ** (1 / 3))


def reloaded(X):
    with tempfile.TemporaryDirectory() as folder:
        nearkin.save(nearkin.Index(X), path := f"{folder}/index")
        nearkin.load(path, mmap=True).query(X[:100], 10)


def explained(X):
    nearkin.AutoKNNRegressor().fit(X, X[:, 0] * X[:, 1]).explain(X[::9])


def impute(X):
    nearkin.KNNImputer().fit(X).transform(np.where(X[:1000] < 0.1, np.nan, X[:1000]))


# name: (kind of data, rows, columns, the work)
JOBS = {
    "10 neighbours of every row": ("uniform", 500_000, 3, nearest),
    "the same, among duplicates": ("duplicates", 500_000, 3, nearest),
    "about 30 within a radius of every row": ("uniform", 100_000, 3, within),
    "1000 queries by cosine": (
        "decaying", 100_000, 128, lambda X: nearkin.Index(X, "cosine").query(X[:1000], 10)
    ),
    "every row against 1000": (
        "gaussian", 100_000, 64, lambda X: nearkin.Index(X[:1000]).query(X, 1)
    ),
    "adding, removing and asking": ("uniform", 100_000, 3, grown),
    "k-means, K = 50, 10 iterations": (
        "gaussian", 300_000, 16, nearkin.KMeans(50, max_iter=10, random_state=0).fit
    ),
    "choose_clusters": ("clustered", 30_000, 5, nearkin.choose_clusters),
    "Hart's condensing": (
        "uniform", 100_000, 4, lambda X: nearkin.Condenser("hart").fit(X, classes(X))
    ),
    "AutoKNNClassifier.fit": (
        "uniform", 100_000, 8, lambda X: nearkin.AutoKNNClassifier().fit(X, classes(X))
    ),
    "AutoKNNRegressor, fit and explain": ("uniform", 20_000, 8, explained),
    "1000 queries among a tenth of the rows": (
        "gaussian", 100_000, 64, lambda X: nearkin.Index(X).query(X[:1000], 10, where=X[:, 0] > 1.3)
    ),
    "saving, mapping and asking": ("gaussian", 100_000, 64, reloaded),
    "pairs in a periodic box": ("uniform", 100_000, 3, periodic_pairs),
    "LocalOutlierFactor": ("uniform", 100_000, 4, nearkin.LocalOutlierFactor().fit),
    "KNNImputer, filling 1000 rows": ("uniform", 20_000, 8, impute),
}  # fmt: skip


def measure(work, X):
    tracemalloc.start()
    work(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.perf_counter()
    work(X)
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    print("| work | rows × columns | time | at 10× the rows | peak MB | at 10× the rows |")
    print("|---" * 6 + "|")
    for name, (kind, rows, columns, work) in JOBS.items():
        X = data.generated(kind, 10 * rows, columns)
        work(X[:rows])
        (seconds, peak), (more_seconds, higher) = measure(work, X[:rows]), measure(work, X)
        times = f"{duration(seconds)} | {more_seconds / seconds:.1f}×"
        memory = f"{peak / 1e6:.0f} | {higher / peak:.1f}×"
        print(f"| {name} | {rows:,} × {columns} | {times} | {memory} |", flush=True)
