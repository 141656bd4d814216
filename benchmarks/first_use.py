"""Nine small jobs with an empty compile cache: `python -m benchmarks.first_use`."""

import os
import tempfile
import time

import numpy as np


def tour():
    from nearkin import AutoKNNClassifier, KMeans, KNeighborsClassifier, NearestNeighbors

    rng = np.random.default_rng(0)
    X, wide, y = rng.random((150, 4)), rng.random((1000, 64)), rng.integers(3, size=150)
    single = X.astype(np.float32)
    return {
        "a classifier on 150 × 4": lambda: KNeighborsClassifier().fit(X, y).predict(X),
        "the same as float32": lambda: KNeighborsClassifier().fit(single, y).predict(single),
        "Manhattan": lambda: KNeighborsClassifier(p=1).fit(X, y).predict(X),
        "1000 × 64": lambda: NearestNeighbors().fit(wide).kneighbors(wide[:100]),
        "cosine": lambda: NearestNeighbors(metric="cosine").fit(wide).kneighbors(wide[:100]),
        "a radius": lambda: NearestNeighbors(radius=0.3).fit(X).radius_neighbors(X),
        "k-means on 150 × 4": lambda: KMeans(3, random_state=0).fit(X),
        "k-means on 1000 × 64": lambda: KMeans(8, random_state=0).fit(wide),
        "Auto": lambda: AutoKNNClassifier().fit(X, y).predict(X),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEARKIN_CACHE_DIR"], total = folder, 0.0
        for name, job in tour().items():
            start = time.perf_counter()
            job()
            total += (seconds := time.perf_counter() - start)
            print(f"{name:25} {seconds:5.1f} s", flush=True)
        print(f"{'all':25} {total:5.1f} s")
