"""The quick path past scikit-learn's validation must do and say exactly what that does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors

import nearkin

VALUES = np.random.default_rng(0).permutation(36).reshape(12, 3) ** 3
NAMED = pd.DataFrame(VALUES, columns=["a", "b", "c"])
TABLES = {
    "integers": VALUES,
    "large integers": VALUES + 2**30,
    "floats": VALUES / 7,
    "narrow": VALUES[:, :2],
    "named": NAMED,
    "reordered": NAMED[["b", "a", "c"]],
    "mixed types": NAMED.astype({"a": np.float32, "b": np.int32}),
    "nullable": NAMED.astype("Int64"),
    "numbered": pd.DataFrame(VALUES),
    "mixed names": NAMED.set_axis(["a", 1, "c"], axis=1),
    "repeated names": NAMED.set_axis(["a", "a", "c"], axis=1),
    "missing": NAMED.where(NAMED > 0),
    "empty": NAMED[:0],
}


def outcome(library, fitted, asked):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            model = library.KNeighborsRegressor(2, algorithm="kd_tree").fit(NAMED, np.zeros(12))
            answer = model.fit(fitted, np.arange(len(fitted)) / 4).predict(asked).tolist()
        except (ValueError, TypeError) as error:
            return type(error), str(error).partition("\n")[0]
    names = list(getattr(model, "feature_names_in_", []))
    return answer, names, model.n_features_in_, [str(one.message) for one in warned]


def test_a_refused_fit_leaves_the_model_as_it_was():
    model = nearkin.KNeighborsRegressor(1).fit(VALUES, np.arange(12))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.fit(VALUES[:, :2], np.arange(11))
    np.testing.assert_array_equal(model.predict(VALUES), np.arange(12))


def test_a_trees_data_is_float64():
    assert nearkin.KDTree(VALUES).data.dtype == neighbors.KDTree(VALUES).get_arrays()[0].dtype


@pytest.mark.parametrize("fitted", TABLES)
def test_tables_are_taken_as_scikit_learn_takes_them(fitted):
    for asked in TABLES.values():
        assert outcome(nearkin, TABLES[fitted], asked) == outcome(neighbors, TABLES[fitted], asked)
