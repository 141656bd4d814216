"""Benchmark inputs: generated from a seed, or public tables read from a folder if it is there."""

import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images

FOLDER = Path(os.environ.get("NEARKIN_DATA", Path(__file__).parents[2] / "shared" / "data"))

# name: (file, separator, target column)
TABLES = {
    "phoneme": ("phoneme.csv", ",", -1),
    "shuttle": ("shuttle.tst", None, -1),
    "magic04": ("magic04.data", ",", -1),
    "letter": ("letter-recognition.data", ",", 0),
    "pendigits": ("pendigits.tra", ",", -1),
    "sat": ("sat.trn", None, -1),
}
ARRAYS = {
    "igea": ("igea.npy", None),
    "lidar1": ("lidar1.npy", None),
    "lidar2": ("lidar2.npy", None),
    "cities": ("cities500_latlon.npy", None),
    "glove": ("glove_twitter_25d.npz", "X"),
    "sift": ("sift10k.npz", "base"),
    "mnist": ("mnist_test10k.npz", "X"),
}


def table(name):
    file, separator, target = TABLES[name]
    cells = np.loadtxt(FOLDER / file, str, delimiter=separator)
    return np.delete(cells, target, axis=1).astype(float), cells[:, target]


def patches():
    """5 × 5 colour patches of scikit-learn's two photographs."""
    windows = [
        sliding_window_view(image, (5, 5, 3)).reshape(-1, 75)
        for image in load_sample_images().images
    ]
    return (
        np.random.default_rng(0).permutation(np.concatenate(windows))[:300_000].astype(np.float32)
    )


def tokens():
    """A language model's embeddings of its tokens, downloaded on first use."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as weights:
        values = weights.get_tensor("embeddings.word_embeddings.weight")
    return np.random.default_rng(0).permutation(values)[:100_000]


def real(name):
    if name in ("patches", "tokens"):
        return patches() if name == "patches" else tokens()
    if name in TABLES:
        return table(name)[0]
    file, key = ARRAYS[name]
    values = np.load(FOLDER / file)[key] if key else np.load(FOLDER / file)
    return values.astype(np.float32) if values.dtype == np.uint8 else values


def generated(kind, rows, columns, seed=0):
    """float64 up to 10 columns, and float32, as embeddings are, above that."""
    rng = np.random.default_rng(seed)
    dtype = np.float64 if columns <= 10 else np.float32
    if kind in ("uniform", "sorted"):
        values = rng.random((rows, columns), dtype)
        return np.sort(values, axis=0) if kind == "sorted" else values
    if kind == "duplicates":
        return rng.random((100, columns), dtype)[rng.integers(100, size=rows)]
    if kind == "octaves":
        return 2.0 ** rng.uniform(-300, 300, (rows, columns))
    if kind == "bits":
        return (rng.random((rows, columns)) < 0.5).astype(dtype)
    if kind == "codes":
        return rng.integers(5, size=(rows, columns)).astype(dtype)
    values = rng.standard_normal((rows, columns), dtype)
    if kind == "clustered":
        cluster = rng.integers(50, size=rows)
        values *= rng.uniform(0.002, 0.05, (50, 1)).astype(dtype)[cluster]
        values += rng.random((50, columns), dtype)[cluster]
    elif kind == "blobs":  # like the principal components of single-cell data
        values += 2 * rng.standard_normal((30, columns), dtype)[rng.integers(30, size=rows)]
    elif kind == "decaying":  # the i-th principal axis has variance 1 / i^1.5
        rotation = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
        values = values @ (rotation * np.arange(1, columns + 1)[:, None] ** -0.75).astype(dtype)
    elif kind == "outliers":
        values[rng.integers(rows, size=20)] *= 1e12
    elif kind == "scales":
        values *= (10.0 ** rng.uniform(-4, 4, columns)).astype(dtype)
    elif kind == "offset":
        values += 1000
    elif kind == "near-duplicates":
        values = values[:50][rng.integers(50, size=rows)] + values * dtype(0.005)
    elif kind in ("huge", "tiny"):
        values *= dtype(1e30 if kind == "huge" else 1e-30)
    elif kind != "gaussian":
        raise ValueError(f"no such data: {kind}")
    return values


def split(values, queries, keep_order=False):
    """Hold some rows out at random, as queries."""
    order = np.random.default_rng(1).permutation(values.shape[0])
    return values[np.sort(order[queries:]) if keep_order else order[queries:]], values[
        order[:queries]
    ]


def rows_and_queries(source, queries):
    """``source`` is a table's name or (kind, rows, columns); ``queries`` a count or a share."""
    if isinstance(source, str):
        values = real(source)
        count = queries if queries >= 1 else round(len(values) * queries / (1 + queries))
        return split(values, count, keep_order=True)
    kind, rows, columns = source
    count = queries if queries >= 1 else round(rows * queries)
    return split(generated(kind, rows + count, columns), count, keep_order=True)


def documents(name):
    """TF-IDF rows: the SMS collection, or this many documents with Zipf's word frequencies."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

    if name == "sms":
        lines = (FOLDER / "SMSSpamCollection.tsv").read_text("utf-8").splitlines()
        return TfidfVectorizer().fit_transform(line.partition("\t")[2] for line in lines)
    rng, vocabulary = np.random.default_rng(0), 50_000
    owners = np.repeat(np.arange(name, dtype=np.int32), rng.integers(10, 60, name))
    weights = 1 / np.arange(3, vocabulary + 3)
    words = rng.choice(vocabulary, len(owners), p=weights / weights.sum()).astype(np.int32)
    counts = csr_array((np.ones(len(owners)), (owners, words)), shape=(name, vocabulary))
    return TfidfTransformer().fit_transform(counts)
