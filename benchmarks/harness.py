"""Timing contenders in turn, and printing one line per workload."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

OURS = "nearkin"
# A peer this many times slower than the best peer at every stage is not timed again.
HOPELESS = 2.5
# Peers' idle threads spin for a while, and would take the next contender's cores.
REST_SECONDS = 0.12


@dataclass
class Contender:
    """``query(build())`` is the work. Without a query, the build is all of it."""

    build: Callable
    query: Callable | None = None


@dataclass
class Case:
    shape: str  # rows x columns, queries, k
    contenders: dict[str, Contender]
    check: Callable  # raises if our answer is wrong
    stages: tuple[str, ...] = ("total",)  # those to compare: build, query, total
    recalls: dict[str, float] = field(default_factory=dict)  # of the approximate peers


def run_once(contender):
    start = time.perf_counter()
    built = contender.build()
    middle = time.perf_counter()
    answer = contender.query(built) if contender.query else built
    end = time.perf_counter()
    return {"build": middle - start, "query": end - middle, "total": end - start}, answer


def time_turn(contender, seconds):
    """The median of a burst of runs, which for long work is one run."""
    gc.collect()
    time.sleep(REST_SECONDS)
    runs, deadline = [], time.perf_counter() + seconds
    while not runs or time.perf_counter() < deadline:
        runs.append(run_once(contender)[0])
    return {stage: statistics.median(run[stage] for run in runs) for stage in runs[0]}


def measure(case, rounds, burst=0.08):
    """Check our answer, then return each contender's medians and our peak memory."""
    case.check(run_once(case.contenders[OURS])[1])
    tracemalloc.start()
    run_once(case.contenders[OURS])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    turns = {name: [] for name in case.contenders}
    active = dict(case.contenders)
    for _ in range(rounds):
        for name, contender in active.items():
            turns[name].append(time_turn(contender, burst))
        best = {s: min(t[-1][s] for n, t in turns.items() if n != OURS) for s in case.stages}
        active = {
            name: contender
            for name, contender in active.items()
            if name == OURS
            or turns[name][-1]["total"] < 1
            or any(turns[name][-1][stage] < HOPELESS * best[stage] for stage in case.stages)
        }
    medians = {
        name: {stage: statistics.median(turn[stage] for turn in done) for stage in case.stages}
        for name, done in turns.items()
    }
    return medians, peak


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


HEADER = (
    "| workload | rows × columns, queries, k | stage | nearkin | fastest peer | ratio | peak MB |\n"
    "|---|---|---|---|---|---|---|"
)


def report(name, case, medians, peak, every_peer):
    for stage in case.stages:
        ours = medians[OURS][stage]
        peers = sorted((times[stage], peer) for peer, times in medians.items() if peer != OURS)
        recalls = {peer: f" (recall {share:.1%})" for peer, share in case.recalls.items()}
        shown = "; ".join(
            f"{peer} {duration(t)}{recalls.get(peer, '')}"
            for t, peer in peers[: None if every_peer else 1]
        )
        cells = [name, case.shape, stage, duration(ours), shown, f"{peers[0][0] / ours:.2f}"]

        print(f"| {' | '.join(cells)} | {peak / 1e6:.1f} |", flush=True)
