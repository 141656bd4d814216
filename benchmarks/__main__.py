"""Run named workloads beside the peers, check our answers, and print a Markdown table."""

import argparse
import platform
from contextlib import suppress
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count

from benchmarks import (
    clustering,
    graphs,
    harness,
    learning,
    peers,
    queries,
    search,
    serving,
    spatial,
    sweep,
)

SUITES = [search, queries, spatial, graphs, serving, learning, clustering, sweep]


def processor():
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    return platform.processor() or platform.machine()


def describe_machine():
    from llvmlite.binding import get_host_cpu_name

    ours = [f"{name} {version(name)}" for name in ("nearkin", "numba", "numpy")]
    theirs = [
        f"{name} {version(name) if peers.module(name) else 'absent'}" for name in peers.PACKAGES
    ]
    print(f"{processor()} ({get_host_cpu_name()}), {cpu_count()} cores, {platform.system()}")
    print(", ".join([f"Python {platform.python_version()}", *ours, *theirs]), end="\n\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="workloads, groups or patterns; default: all but huge"
    )
    parser.add_argument("--list", action="store_true", help="only list the names")
    parser.add_argument("--rounds", type=int, default=3, help="turns per contender (default 3)")
    parser.add_argument("--every-peer", action="store_true", help="show all peers' times")
    options = parser.parse_args()
    chosen = [
        (name, make)
        for suite in SUITES
        for name, make in suite.workloads()
        if any(fnmatch(f"{name}/", f"{pattern.rstrip('/')}/*") for pattern in options.names)
        or not (options.names or name.startswith("huge/"))
    ]
    if not chosen:
        parser.error("no workload has such a name; see --list")
    if options.list:
        print("\n".join(name for name, _ in chosen))
        return
    describe_machine()
    print(harness.HEADER)
    for name, make in chosen:
        try:
            case = make()
        except FileNotFoundError:
            print(f"| {name} | skipped: its table is not in NEARKIN_DATA | | | | | |")
            continue
        harness.report(name, case, *harness.measure(case, options.rounds), options.every_peer)


if __name__ == "__main__":
    main()
