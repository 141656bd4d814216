import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array, csr_matrix

import nearkin
from nearkin import Index, KDTree, load, save
from tests.oracle import assert_nearest, plain_distances

RNG = np.random.default_rng(0)
X, Q = np.split(RNG.random((420, 40)), [400])
FIXTURE = Path(__file__).with_name("version1.index")
INDEXES = {
    "float64": lambda: Index(X),
    "float16": lambda: Index(X.astype(np.float16), "cosine").prepare("int8"),
    "uint8": lambda: Index((X * 255).astype(np.uint8), "manhattan"),
    "tree": lambda: KDTree(X, 7, "minkowski", p=3, w=np.arange(40)),
    "box": lambda: Index(X, boxsize=1),
    "mahalanobis": lambda: Index(X, "mahalanobis", V=np.cov(X.T)),
    "sparse": lambda: Index(csr_array(X * (X < 0.2)), "cosine"),
    "empty": lambda: Index(X[:0]),
}


def assert_same(one, other, queries=Q):
    assert (type(one), len(one), one.next_number) == (type(other), len(other), other.next_number)
    np.testing.assert_array_equal(one.query(queries, 5), other.query(queries, 5))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", INDEXES)
def test_an_index_comes_back_with_its_numbers_and_can_still_change(name, mmap, tmp_path):
    index, path = INDEXES[name](), tmp_path / "rows.index"
    for added, removed in ((Q, [0, 7]), (X[:300].astype(np.float32), range(20, 200))):
        save(index, path)
        loaded = load(path, mmap)
        for one in (index, loaded):
            one.add(added)
            one.remove([*removed, one.next_number - 1])
        assert_same(loaded, index)
        save(loaded.prepare(), path)  # over the file that it has mapped
        assert_same(loaded, index)
        assert_same(load(path, mmap), index)


def test_mapped_rows_stay_in_the_file(tmp_path):
    save(Index(X), tmp_path / "a")
    index = load(tmp_path / "a", mmap=True)
    index.add(np.tile(X, (5, 1)))
    index.remove(np.arange(390))
    assert index.prepare().snapshot().state.segments[0].is_mapped


def test_precomputed_distances_come_back(tmp_path):
    matrix = plain_distances(X, X, "euclidean")
    (index := Index(matrix, "precomputed")).remove([3])
    save(index, tmp_path / "a")
    assert_same(load(tmp_path / "a", mmap=True), index, matrix[:9])


def test_a_function_is_passed_again(tmp_path):
    def bits(a, b, times):
        return times * np.bitwise_count(a ^ b).sum()

    codes = (X[:30] * 255).astype(np.uint8)
    save(index := Index(codes, bits, times=2), path := tmp_path / "a")
    with pytest.raises(ValueError, match=r"pass it again: load\(path, metric=\.\.\., times="):
        load(path, metric=bits)
    assert_same(load(path, metric=bits, times=2), index, codes[:2])
    save(index := Index(csr_matrix(X[:9]), lambda a, b: (a * b.T).sum()), path)
    assert_same(load(path, metric=lambda a, b: (a * b.T).sum()), index, Q[:2])
    save(Index(X), path)
    with pytest.raises(ValueError, match="takes no other"):
        load(path, metric=bits)


@pytest.mark.parametrize("mmap", [False, True])
def test_damage_is_refused_or_harmless(mmap, tmp_path):
    index, path = Index(X[:30]), tmp_path / "a"
    index.remove([4])
    save(index, path)
    whole = path.read_bytes()
    first = whole.index(X[0].tobytes())
    in_rows = range(first, first + 29 * X[0].nbytes)
    for place in [*range(0, first, 3), *range(in_rows.stop, len(whole), 3), *in_rows[::997]]:
        for content in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 64]) + whole[place + 1 :],
        ):
            (path := tmp_path / f"{place}-{len(content)}").write_bytes(content)
            try:
                loaded = load(path, mmap)
            except ValueError:
                continue
            assert len(content) == len(whole)
            if not (mmap and place in in_rows):
                assert_same(loaded, index)


def test_mapped_rows_that_are_not_numbers_do_not_crash_a_search(tmp_path):
    save(Index(X), path := tmp_path / "a")
    path.write_bytes(path.read_bytes().replace(X[100:300].tobytes(), b"\xff" * X[100:300].nbytes))
    for name in ("none", "float32", "int8", "axes", "cells"):
        rows = load(path, mmap=True).prepare(name).query(Q, 5)[1]
        assert ((rows >= -1) & (rows < 400)).all()


def test_a_newer_or_compressed_file_says_so(tmp_path):
    save(Index(X), tmp_path / "a")
    for version, mmap, message in ((2, False, "Upgrade nearkin"), (1, True, "cannot be mapped")):
        with (
            zipfile.ZipFile(tmp_path / "a") as old,
            zipfile.ZipFile(tmp_path / "b", "w", zipfile.ZIP_DEFLATED) as new,
        ):
            for name in reversed(old.namelist()):
                content = old.read(name)
                if name == "index.json":
                    content = json.dumps({**json.loads(content), "version": version})
                new.writestr(name, content)
        with pytest.raises(ValueError, match=message):
            load(tmp_path / "b", mmap)
    assert_same(load(tmp_path / "b"), Index(X))


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_of_format_1_opens(mmap):
    rows = np.vstack([np.arange(400).reshape(20, 20) % 37, np.full((1, 20), 0.1)])
    matrix = plain_distances(rows, rows, "manhattan")
    matrix[:, 3] = np.inf
    assert_nearest(nearkin.load(FIXTURE, mmap).query(rows, 20), matrix, 20)


def test_saving_and_loading_need_no_scikit_learn(tmp_path):
    code = (
        "import sys, nearkin; nearkin.save(nearkin.Index([[0.0]]), sys.argv[1]);"
        "nearkin.load(sys.argv[1]); assert not {'sklearn', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a"], check=True)
