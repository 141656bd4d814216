"""Threads that expect work sooner than the system could wake them, and so wait by spinning.

A **schedule** lets several threads share rounds of tasks inside one kernel, with no Python between.
A round has phases, and a phase's tasks start only when all earlier tasks are finished. No task is
taken before it can start, so one thread could do them all, and any may leave between tasks.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.instructions import add_shared, pause, read_shared, swap_shared
from nearkin.kernels.machine.spans import Span

# Why a thread leaves a kernel that follows a schedule.
IS_OVER, HAS_WAITED, HAS_WORKED = -1, -2, -3

_PATIENCE = 25_000  # pauses: about half a millisecond
_TAKEN, _FINISHED, _ENDED = range(3)


class Schedule(NamedTuple):
    counters: Span
    starts: Span  # each phase's first task in a round, and then the number of tasks


def new_schedule(*tasks: int) -> Schedule:
    """A schedule whose phases have so many tasks each."""
    return Schedule(
        np.zeros(3, np.int64), np.array([sum(tasks[:i]) for i in range(len(tasks) + 1)])
    )


@inline
def take_task(schedule: Schedule) -> tuple[int, int, int]:
    """The round, phase and number of a task for this thread. A negative phase says why not."""
    counters, starts = schedule
    for _ in range(_PATIENCE):
        ticket, phase = read_shared(counters, _TAKEN), 0
        round_, place = divmod(ticket, starts[len(starts) - 1])
        while starts[phase + 1] <= place:
            phase += 1
        is_ready = read_shared(counters, _FINISHED) >= ticket - (place - starts[phase])
        if read_shared(counters, _ENDED):
            return round_, IS_OVER, 0
        if is_ready and swap_shared(counters, _TAKEN, ticket, ticket + 1):
            return round_, phase, place - starts[phase]
        pause()
    return 0, HAS_WAITED, 0


@inline
def finish_task(schedule: Schedule, is_last: bool) -> None:
    """Only a task that is alone in its phase may be the last."""
    add_shared(schedule.counters, _ENDED if is_last else _FINISHED, 1)
