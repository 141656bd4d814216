"""A kernel reads memory unchecked, so it must never start on arrays of another kind."""

import numpy as np
import pytest

from nearkin.kernels.distance.copying import copy_checking, copy_from_columns


def test_each_call_gets_the_version_for_its_arrays():
    for dtype in (np.float32, np.float64, np.float32):
        source, target = np.arange(40, dtype=dtype), np.empty(40, dtype)
        assert copy_checking(source, target)
        np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("source", [np.ones(80)[::2], np.ones((8, 5), order="F"), [1.0] * 40, None])
def test_other_layouts_and_objects_are_refused(source):
    target = np.zeros(40)
    copy_checking(target, target)
    with pytest.raises((TypeError, NotImplementedError)):
        copy_checking(source, target)
    assert not target.any()


def test_a_first_call_must_keep_to_the_declared_numbers():
    with pytest.raises(TypeError, match="declared types"):
        copy_from_columns.bind(np.ones(8), 2.5, 0, np.ones(8))
