"""An interrupt at any line leaves things as they were before the call, or after it."""

import copy
import sys
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

from nearkin import Index, KNeighborsClassifier, KNeighborsRegressor
from tests.oracle import plain_distances


def interrupted(call, line):
    """Whether ``call`` ran that many of nearkin's lines, and so was stopped."""
    lines = count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if "nearkin" in frame.f_globals["__name__"] else None

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize(
    "change",
    [
        lambda index, X: index.remove([7, 201]),
        lambda index, X: index.remove(range(10, 90)),
        lambda index, X: index.add(X[220:]),
        lambda index, X: index.prepare(),
    ],
)
def test_an_index(rng, change):
    X = rng.random((230, 2))
    start = Index(X[:200])
    start.add(X[200:220])
    start.remove([0, 200])
    change(after := copy.copy(start), X)
    allowed = [np.setdiff1d(index.rows()[1], [3, 203]).tolist() for index in (start, after)]
    for line in count():
        index = copy.copy(start)
        if not interrupted(lambda index=index: change(index, X), line):
            break
        # The interpreter cannot be interrupted on leaving a with block, though a trace can.
        with suppress(RuntimeError):
            index._changing().release()
        index.remove(203)
        index.remove(3)
        numbers = index.rows()[1]
        assert numbers.tolist() in allowed
        assert len(index) == len(numbers)
        order = plain_distances(X[:2], X[numbers], "euclidean").argsort(axis=1, kind="stable")
        np.testing.assert_array_equal(index.query(X[:2], len(index))[1], numbers[order])
    assert line > 20


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_partial_fit(kind):
    X, y = np.arange(8.0)[:, None], np.arange(8)[::-1]
    kind(1).fit(X[:4], y[:4]).partial_fit(X[4:], y[4:])
    for line in count():
        model = kind(1).fit(X[:4], y[:4])
        if not interrupted(lambda model=model: model.partial_fit(X[4:], y[4:]), line):
            break
        assert model.predict(X).tolist() in (y.tolist(), np.maximum(y, 4).tolist())
    assert line > 20
