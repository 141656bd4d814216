"""Threads, forks, signals, caches and imports: what only whole processes show."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest

import nearkin
from nearkin import Index
from nearkin.kernels.machine import cache
from nearkin.kernels.machine.cache import has_feature
from tests.oracle import assert_nearest, plain_distances
from tests.processes import output_of, start

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals, forks or limits")
COUNT_COMPILES = """
    from nearkin.kernels.machine.compiler import Kernel
    compiles, compile = [], Kernel._compile
    Kernel._compile = lambda *args: compiles.append(1) or compile(*args)
    import nearkin
    print(nearkin.distance([0, 0], [3, 4]), len(compiles))
"""


@pytest.mark.parametrize("columns", [3, 24])
def test_eight_threads_query_while_rows_are_added_and_removed(rng, columns):
    X, Q = rng.random((4000, columns)), rng.random((200, columns))
    index, matrix = Index(X), plain_distances(Q, X, "euclidean")

    def query(seed):
        for count in (1, 200, 7) * 5:
            assert_nearest(index.query(Q[:count], 1 + seed), matrix[:count], 1 + seed)

    with ThreadPoolExecutor(8) as pool:
        queries = [pool.submit(query, seed) for seed in range(8)]
        for _ in range(40):
            index.remove(index.add(rng.random((150, columns)) + 100)[::3])
        for done in queries:
            done.result()


def test_joblib_workers(rng):
    X = rng.random((3000, 3))
    index = Index(X)
    answers = joblib.Parallel(2)(joblib.delayed(index.query)(part, 2) for part in np.split(X, 2))
    np.testing.assert_array_equal(np.concatenate(answers, axis=1), index.query(X, 2))


@posix_only
def test_use_after_fork():
    code = """
        import multiprocessing, warnings, numpy as np, nearkin
        warnings.simplefilter("ignore")
        X = np.random.default_rng(0).random((50_000, 3))
        index = nearkin.Index(X, n_jobs=2)
        def total(_): return index.query(X, 3)[1].sum()
        expected = total(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(total, range(2)) == [expected] * 2)
    """
    assert output_of(code) == "True"


@posix_only
@pytest.mark.parametrize(
    "work", ["index.query_radius(X[:9], 0.1)", "index.add(X)", "nearkin.KMeans(2).fit(X)"]
)
def test_a_fork_while_another_thread_is_at_work(work):
    """The first forks meet imports and the loading of kernels, and later ones the work itself."""
    code = f"""
        import os, signal, threading, time, warnings, numpy as np, nearkin
        warnings.simplefilter("ignore")
        X = np.random.default_rng(0).random((20_000, 3))
        index, is_over = nearkin.Index(X), False
        def loop():
            while not is_over: {work}
        threading.Thread(target=loop).start()
        statuses = []
        for _ in range(6):
            if not (child := os.fork()):
                signal.alarm(200)
                {work}
                os._exit(0)
            statuses.append(child)
            time.sleep(0.01)
        is_over = True
        print({{os.waitpid(child, 0)[1] for child in statuses}})
    """
    assert output_of(code) == "{0}"


@posix_only
def test_a_fork_while_another_thread_compiles(tmp_path):
    code = """
        import os, threading, time, warnings, nearkin
        warnings.simplefilter("ignore")
        nearkin.distance([0], [1])
        work = threading.Thread(target=nearkin.distance, args=([0], [1], "cosine"))
        work.start()
        while work.is_alive():
            if not (child := os.fork()):
                os._exit(int(nearkin.distance([1], [2], "cosine")))
            assert os.waitpid(child, 0)[1] == 0
            time.sleep(0.05)
        print("done")
    """
    assert output_of(code, NEARKIN_CACHE_DIR=tmp_path) == "done"


@posix_only
@pytest.mark.parametrize(
    "work",
    [
        "Index(X, 'canberra').query(X, 3)",
        "Index(X).prepare('int8').query(X, 3)",
        "KDTree(X).query(X + 1, 3)",
        "KMeans(500, n_init=runs).fit(X)",
    ],
)
def test_ctrl_c_ends_work_that_would_take_minutes(work):
    code = f"""
        import numpy as np
        from nearkin import Index, KDTree, KMeans
        from nearkin.kernels.machine.compiler import Kernel
        whole = np.random.default_rng(0).random((800_000, 60), np.float32)
        X, runs = whole[:3000], 1
        {work}
        X, runs, Kernel._compile = whole, 999, None
        print("started", flush=True)
        {work}
    """
    process = start(code)
    assert process.stdout.readline() == "started\n"
    time.sleep(2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[0].endswith("KeyboardInterrupt\n")


def test_each_build_has_its_own_machine_code(tmp_path):
    key = "from nearkin.kernels.machine import cache; print(cache.folder().name)"
    package, keys = Path(nearkin.__file__).parent, [output_of(key), output_of(key, NUMBA_OPT=0)]
    for version in "12":
        with zipfile.ZipFile(tmp_path / f"{version}.zip", "w") as archive:
            for source in package.rglob("*.py"):
                text = source.read_text("utf-8") + f"# {version}\n"
                archive.writestr(source.relative_to(package.parent).as_posix(), text)
        keys.append(output_of(key, PYTHONPATH=tmp_path / f"{version}.zip"))
    keys.append(output_of(f"import sys; sys.version += ' free-threading'; {key}"))
    assert (len(set(keys)), set(map(len, keys))) == (5, {16})


def test_code_from_an_upgrade_after_import_is_not_kept(tmp_path):
    shutil.copytree(Path(nearkin.__file__).parent, tmp_path / "nearkin")
    code = """
        import nearkin.kernels.machine.cache as cache
        with open(cache.__file__, "a") as file: file.write("# upgraded")
        import nearkin
        print(nearkin.distance([0, 0], [3, 4]))
    """
    assert output_of(code, PYTHONPATH=tmp_path, NEARKIN_CACHE_DIR=tmp_path / "cache") == "5.0"
    assert not list(tmp_path.glob("cache/*/*.bin"))


def test_unused_builds_are_deleted_and_nothing_else(tmp_path):
    old, mixed, recent = (tmp_path / (digit * 16) for digit in "012")
    for folder in (old, mixed, recent):
        folder.mkdir()
        (folder / f"{'a' * 24}.bin").touch()
    (mixed / "notes.txt").touch()
    for folder in (old, mixed):
        os.utime(folder, (0, 0))
    assert output_of(COUNT_COMPILES, NEARKIN_CACHE_DIR=tmp_path).startswith("5.0")
    assert (old.exists(), os.listdir(mixed), len(os.listdir(recent))) == (False, ["notes.txt"], 1)


def test_it_answers_with_the_jit_turned_off(tmp_path):
    output = output_of(COUNT_COMPILES, NEARKIN_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1)
    assert output.startswith("5.0")


def test_the_cache_is_filled_once_and_mended(tmp_path):
    racers = [start(COUNT_COMPILES, NEARKIN_CACHE_DIR=tmp_path) for _ in range(2)]
    answers = [racer.communicate(timeout=300)[0].split() for racer in racers]
    kernels = list(tmp_path.glob("*/*.bin"))
    assert [distance for distance, _ in answers] == ["5.0", "5.0"]
    assert sum(int(count) for _, count in answers) == len(kernels)
    assert output_of(COUNT_COMPILES, NEARKIN_CACHE_DIR=tmp_path) == "5.0 0"
    content = kernels[0].read_bytes()
    kernels[0].write_bytes(content[:-100] + bytes(100))
    assert output_of(COUNT_COMPILES, NEARKIN_CACHE_DIR=tmp_path) == "5.0 1"


def test_it_works_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()  # a folder below a file cannot be made, even by root
    nowhere = tmp_path / "file" / "home"
    assert output_of(
        COUNT_COMPILES, NEARKIN_CACHE_DIR="", HOME=nowhere, XDG_CACHE_HOME=nowhere
    ).startswith("5.0")


def test_warmup_leaves_nothing_to_compile(cli, tmp_path):
    assert cli("warmup", "--metric", "cosine")[0] == 0
    shutil.copytree(
        cache.folder(),
        tmp_path / "baked" / cache.folder().name,
        ignore=shutil.ignore_patterns("*.lock"),
    )
    code = """
        import numpy as np, nearkin
        from nearkin.kernels.machine.compiler import Kernel
        Kernel._compile = None
        for columns in (3, 12, 100):
            X = np.random.default_rng(0).random((9000, columns), np.float32)
            model = nearkin.KNeighborsClassifier(metric="cosine").fit(X, X[:, 0] > 0.5)
            print(model.predict(X).shape)
    """
    assert output_of(code, NEARKIN_CACHE_DIR=tmp_path / "baked").split() == ["(9000,)"] * 3


AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"


@pytest.mark.parametrize("features", ["", AVX2, f"{AVX2},+avxvnni"])
def test_lesser_processors_give_the_same_answers(rng, tmp_path, features):
    if not all(has_feature(name[1:]) for name in features.split(",") if name):
        pytest.skip("this processor lacks these instructions")
    X = rng.random((500, 70))
    index = Index(X).prepare("int8")
    joblib.dump((index, X, index.query(X, 3)), tmp_path / "index")
    engines = "int8" if "vnni" in features else "(int8 or axes or cells or kd_tree)"
    chosen = f"euclidean and {engines} and not sqeuclidean or manhattan and int8"
    code = f"""
        import joblib, nearkin, numpy as np, pytest, sys
        from nearkin.kernels.machine.instructions import HAS_BYTE_PRODUCTS, HAS_QUAD_PRODUCTS
        assert (HAS_BYTE_PRODUCTS, HAS_QUAD_PRODUCTS) == ({bool(features)}, {"vnni" in features})
        index, X, answer = joblib.load({str(tmp_path / "index")!r})
        np.testing.assert_array_equal(index.query(X, 3), answer)
        halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
        halves = halves[np.isfinite(halves).all(axis=1)]
        indexes = nearkin.Index(halves), nearkin.Index(halves.astype(float))
        np.testing.assert_array_equal(*(one.query(np.ones((1, 64)), 992) for one in indexes))
        chosen = {chosen!r}
        sys.exit(pytest.main(["-p", "no:cacheprovider", "-n0", "tests/search/test_exactness.py",
        "-k", chosen]))
    """
    name = "x86-64-v3" if features else "generic"
    process = start(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    output = process.communicate(timeout=900)[0]
    assert (process.returncode, " passed" in output) == (0, True), output[-3000:]


def test_imports_stay_lazy():
    searching = (
        "import nearkin, sys; nearkin.Index([[0]]).query([[1]]); print('sklearn' in sys.modules)"
    )
    helping = "import nearkin.cli, sys; print({'numba', 'numpy'} & set(sys.modules))"
    assert (output_of(searching), output_of(helping)) == ("False", "set()")


def test_a_missing_extra_is_named():
    assert "`plot` extra" in output_of(
        "import sys; sys.modules['matplotlib'] = None; import nearkin.plot"
    )


@posix_only
@pytest.mark.parametrize("command", ["train {table} --target 1 --plain", "predict good {table}"])
@pytest.mark.parametrize(
    "action", ["SIG_IGN", "SIG_DFL"]
)  # a write that fails, or a process that dies in one
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(cli, penguins, command, action):
    cli("train", penguins, "--target", 1, "--plain", "-o", "good")
    Path("out").write_text("old")
    code = f"""
        import resource, signal, sys
        signal.signal(signal.SIGXFSZ, signal.{action})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        sys.argv = "nearkin {command.format(table=penguins)} -o out".split()
        from nearkin.cli import main
        main()
    """
    process = start(code)
    output = process.communicate(timeout=300)[0]
    assert (process.returncode != 0, Path("out").read_text()) == (True, "old")
    assert action == "SIG_DFL" or output.strip().endswith("error: out: File too large")


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_limits_refuse_under_a_memory_cap():
    code = """
        import resource, psutil, numpy as np, nearkin
        index = nearkin.Index(np.zeros((50_000, 1)))
        index.query_radius(None, 1, count_only=True)
        cap = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        X = np.zeros((30_000, 1))
        radius = lambda: index.query_radius(None, 1)
        for work in (radius, lambda: index.query(X, 20_000), lambda: nearkin.pairwise_distances(X)):
            try: work()
            except ValueError as error: print("GB are free" in str(error))
    """
    assert output_of(code).split() == ["True"] * 3


@posix_only
def test_appending_closed_output_and_being_stopped(cli, penguins):
    cli("train", penguins, "--target", 1, "--plain", "-o", "model")
    command = f"{sys.executable} -m nearkin predict model"
    Path("all.csv").write_text("earlier\n")
    subprocess.run(f"{command} {penguins} -o /dev/stdout >> all.csv", shell=True, check=True)
    lines = Path("all.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("earlier", 346)

    closed = subprocess.run(f"{command} {penguins} >&-", shell=True, capture_output=True, text=True)
    assert (closed.returncode, closed.stderr) == (1, "error: standard input or output is closed\n")

    with subprocess.Popen(
        [*command.split(), "-", "-o", "out.csv"], stdin=subprocess.PIPE
    ) as process:
        header, _, rows = penguins.read_bytes().partition(b"\n")
        process.stdin.write(header + b"\n" + rows * 400)
        process.stdin.flush()
        while not list(Path().glob(".out.csv.*")) and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not list(Path().glob("*out.csv*"))
