"""The threads and memory that the process is allowed."""

import threading

import numpy as np
import pytest
import threadpoolctl

from nearkin import Index, limits
from nearkin.search import threads
from tests.processes import output_of

EIGHT_CORES = """
    import nearkin
    nearkin.limits.usable_cores = lambda: 8
    def count():
        from nearkin.search.threads import thread_count
        return thread_count(None)
"""


def test_thread_counts(monkeypatch):
    monkeypatch.setattr(limits, "usable_cores", lambda: 8)
    with threadpoolctl.threadpool_limits(64, "nearkin"):
        assert [threads.thread_count(n) for n in (None, -1, -2, 3, -20)] == [8, 8, 7, 3, 1]
        assert threads.thread_count(None, cycles=1000) == 1


def test_no_more_threads_run_than_there_are_cores(monkeypatch):
    monkeypatch.setattr(limits, "usable_cores", lambda: 1)
    names = threads.map_threads(lambda _: threading.current_thread(), range(500), 64)
    assert set(names) == {threading.current_thread()}


def test_threadpoolctl_holds_from_the_first_use():
    code = """
    import numpy, threadpoolctl
    with threadpoolctl.threadpool_limits(1):
        print(count())
    print(count())
    """
    assert output_of(EIGHT_CORES + code, OMP_NUM_THREADS=3).split() == ["1", "3"]


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_a_dask_cluster_leaves_all_cores_behind(is_imported_first):
    cluster = """
    from distributed import LocalCluster
    LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None).close()
    """
    parts = [EIGHT_CORES, cluster] if is_imported_first else [cluster, EIGHT_CORES]
    assert output_of("".join(parts) + "\n    print(count())", OMP_NUM_THREADS="").endswith("8")


@pytest.mark.parametrize(
    ("own", "folder", "limit", "used", "cached"),
    [
        ("0::/", "", "memory.max", "memory.current", "inactive_file"),
        ("0::/pods/one", "pods", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/hidden",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_a_containers_memory_limit(tmp_path, monkeypatch, own, folder, limit, used, cached):
    (tmp_path / folder / "one").mkdir(parents=True)
    (tmp_path / folder / "one" / limit).write_text("max\n")
    for name, text in ((limit, 3e8), (used, 2.5e8)):
        (tmp_path / folder / name).write_text(f"{text:.0f}\n")
    (tmp_path / folder / "memory.stat").write_text(f"anon 7\n{cached} 50000000\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n{own}\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    assert limits.free_memory() == 10**8
    with pytest.raises(ValueError, match=r"0\.1 GB are free"):
        Index(X := np.zeros((4000, 1))).query(X, 4000)
