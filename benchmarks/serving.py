"""An index behind a service: filters, private memory, and the time from a file to an answer.

``python -m benchmarks filter`` times the filters. ``python -m benchmarks.serving`` does the rest,
on Linux.
"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

import nearkin
from benchmarks import peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import check_nearest, shape

K = 10
SHAPES = ((250_000, 384), (100_000, 768), (1_000_000, 128), (1_000_000, 3))


def rows_of(size, width, dtype=np.float32):
    rng = np.random.default_rng(size)
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal((size, width), np.float32).astype(dtype, copy=False)
    return rng.integers(0, 128, (size, width), dtype)


@cache
def prepared(size, width):
    prepared.cache_clear()
    X, flat = rows_of(size, width), None
    if faiss := peers.module("faiss-cpu"):
        (flat := faiss.IndexFlatL2(width)).add(X)
    return X, nearkin.Index(X).prepare(), flat


def filtered(size, width, share, batch, against):
    """Ten calls of one query each, or one call of many."""
    X, index, flat = prepared(size, width)
    allowed = np.random.default_rng(0).random(size) < share
    Q, numbers = rows_of(max(batch, 10), width), np.flatnonzero(allowed)

    def ask(search):
        found = [search(some) for some in np.split(Q, len(Q) // batch)]
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def check(answer):
        check_nearest(X[numbers], Q, "euclidean", (answer[0], np.searchsorted(numbers, answer[1])))

    searches = {OURS: partial(index.query, k=K, where=allowed)}
    if against == "faiss":
        faiss, bitmap = peers.module("faiss-cpu"), np.packbits(allowed, bitorder="little")
        params = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
        searches["faiss"] = partial(flat.search, k=K, params=params)
    else:
        searches["unfiltered"] = partial(index.query, k=K)
        searches["new index"] = lambda some: nearkin.Index(X[allowed]).query(some, K)
    contenders = {name: Contender(partial(ask, search)) for name, search in searches.items()}
    return Case(shape(X, Q, K), contenders, check)


def workloads():
    for size, width in SHAPES:
        for against in ("faiss", "own") if peers.module("faiss-cpu") else ("own",):
            for batch in (1, 100, 2000)[: 2 + (against == "own")]:
                for share in (0.5, 0.1, 0.01, 0.001):
                    name = f"filter/{size}x{width}/{against}/by-{batch}/{share:.1%}"
                    yield name, partial(filtered, size, width, share, batch, against)


PRIVATE = """
import sys, numpy as np, nearkin
def private():
    return next(int(l.split()[1]) * 1024 for l in open("/proc/self/status") if "RssAnon" in l)
some = nearkin.load(sys.argv[1], mmap=True).snapshot().state.segments[0].choice.engine.stored
nearkin.Index(np.array(some[:30000])).prepare()  # loads the kernels
del some
before = private()
index = nearkin.load(sys.argv[1], mmap=sys.argv[2] == "True").prepare()
print(private() - before)
"""
FIRST_ANSWER = {
    OURS: "import nearkin; search = nearkin.load(sys.argv[1], mmap=True).query",
    "faiss": "import faiss; search = faiss.read_index(sys.argv[1]).search",
}
ANSWER = "print(search(np.ones((1, 384), np.float32), 10)[1])"


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def private_memory(path):
    print("| rows × columns | type | private memory / rows' bytes |\n|---|---|---|")
    for size, width in SHAPES:
        for dtype in (np.float32, np.float16, np.int8):
            nearkin.save(nearkin.Index(X := rows_of(size, width, dtype)), path)
            used = int(python(PRIVATE, path, is_mapped := dtype == np.float32))
            kind = f"{X.dtype}{', mapped' * is_mapped}"
            print(f"| {size} × {width} | {kind} | {used / X.nbytes:.2f} |", flush=True)


def first_answers(path):
    X, paths = rows_of(10**6, 384), {OURS: path}
    nearkin.save(nearkin.Index(X), path)
    if faiss := peers.module("faiss-cpu"):
        (flat := faiss.IndexFlatL2(384)).add(X)
        faiss.write_index(flat, str(paths.setdefault("faiss", path.with_suffix(".faiss"))))
    cap, answers, times = X.nbytes // 2, set(), {name: [] for name in paths}
    del X
    for _ in range(5):
        for name, file in paths.items():
            start = time.perf_counter()
            answers.add(python(f"import sys, numpy as np; {FIRST_ANSWER[name]}; {ANSWER}", file))
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        print(f"{name}: a new process answers from 10^6 x 384 in {np.median(seconds):.2f} s")
    capped = f"import sys, numpy as np; {FIRST_ANSWER[OURS]}; search.__self__.prepare(); {ANSWER}"
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))
    answers.add(python(capped, path, preexec_fn=limit))
    assert len(answers) == 1
    print(f"It prepares and gives the same answer with private memory capped at {cap / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        private_memory(Path(folder, "rows.index"))
        first_answers(Path(folder, "rows.index"))
