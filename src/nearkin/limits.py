"""How many threads and how much memory this process may use.

``import nearkin`` loads this, so that threadpoolctl knows of nearkin before its first use.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import threadpoolctl

from nearkin import forks

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller (none in cgroups v2): the limit, the use, and the file cache that can be dropped.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


@cache
def usable_cores() -> int:
    """The cores that affinity and a container's quota leave to this process."""
    with forks.postponed:
        from joblib import cpu_count  # slow to import

        return int(cpu_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=usable_cores.cache_clear)


def _omp_num_threads() -> int | None:
    environment = dict(os.environ)
    if "distributed.nanny" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in environment:
        # Dask sets both variables for its workers, and leaves them in the process that starts them.
        import psutil

        environment = psutil.Process().environ()
    count = environment.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(count) if count.isdecimal() else None


class _Controller(threadpoolctl.LibController):
    """threadpoolctl finds a pool by its shared library. nearkin has none, and goes by NumPy's."""

    user_api = internal_api = "nearkin"
    filename_prefixes = ("_multiarray_umath",)
    limit = _omp_num_threads()  # read once, as OpenMP reads it

    def get_num_threads(self) -> int:
        return default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _Controller.limit = num_threads

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


def default_threads() -> int:
    """What ``n_jobs=None`` means now."""
    return min(usable_cores(), _Controller.limit or usable_cores())


def _free_in_cgroups() -> Iterator[int]:
    """What is left under the limit of this process's control group, and of each above it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _MEMORY_FILES:
            continue
        limit, used, droppable = _MEMORY_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (_CGROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # hidden from a container, or a limit of "max"
                free = int((folder / limit).read_text()) - int((folder / used).read_text())
                uses = map(str.split, (folder / "memory.stat").read_text().splitlines())
                yield free + sum(int(size) for name, size in uses if name in droppable)


def free_memory() -> int:
    """The bytes left to this process by the machine, its container and its own limits."""
    with forks.postponed:
        import psutil

    free = [psutil.virtual_memory().available, *_free_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        for limit, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                free.append(cap - getattr(process.memory_info(), used))
    return max(min(free), 0)
