"""Switches for the short cuts, so that tests can force each one and benchmarks can time it.

None of them changes an answer. docs/architecture.md says what each buys.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Name = Literal[
    "sweeps",
    "guesses",
    "shortlists",
    "one_nn",
    "packets",
    "joins",
    "copies_skipped",
    "self_joins",
    "one_query",
    "estimates",
    "filtered_kmeans",
    "by_cluster",
    "indexed_predict",
    "rounds_in_kernel",
    "remembered_parameters",
    "plain_rows",
]

_forced: dict[str, bool] = {}


def takes(name: Name, is_worthwhile: bool = True) -> bool:
    """Whether to take a short cut that would give the right answer."""
    return _forced.get(name, is_worthwhile)


@contextmanager
def forced(name: Name, is_taken: bool) -> Iterator[None]:
    """Take a short cut wherever it is valid, or nowhere, in the whole process."""
    _forced[name] = is_taken
    try:
        yield
    finally:
        del _forced[name]
