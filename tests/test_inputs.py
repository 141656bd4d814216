"""Every entry point keeps to the same rules about masks and large integers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

import nearkin
import nearkin.dask
from nearkin import spatial

Y = [0, 1, 0, 1]
SUPERVISED = [
    nearkin.KNeighborsClassifier(1),
    nearkin.KNeighborsRegressor(1),
    nearkin.RadiusNeighborsClassifier(),
    nearkin.KNeighborsClassifierCV(),
    nearkin.AdaptiveKNNClassifier(1),
    nearkin.WeightAdjustedKNNClassifier(1),
    nearkin.NeighborsFeatureSelector(),
    nearkin.WilsonEditor(1),
    nearkin.Condenser(),
    nearkin.dask.KNeighborsClassifier(1),
]
TAKING_ROWS = [
    *(lambda X, model=model: model.fit(X, Y) for model in SUPERVISED),
    *(
        m.fit
        for m in (
            nearkin.KMeans(2),
            nearkin.GMeans(),
            nearkin.NearestNeighbors(),
            nearkin.dask.KMeans(2),
        )
    ),
    nearkin.Index,
    nearkin.choose_clusters,
    nearkin.pairwise_distances,
    nearkin.TextbookKDTree,
    spatial.KDTree,
    lambda X: spatial.KDTree(np.ones(np.shape(X))).query(X),
    lambda X: nearkin.KMeans(1).fit(np.ones(np.shape(X))).predict(X),
]
TIMES = 1_700_000_000_000_000_000 + np.array([0, 1, 100, 2])


@pytest.mark.parametrize("call", TAKING_ROWS)
@pytest.mark.parametrize("convert", [lambda X: X, list])
def test_masked_rows_are_refused(call, convert):
    with pytest.raises(ValueError, match="masked value at row 3"):
        call(convert(np.ma.masked_equal([[0], [1], [2], [-9999]], -9999)))


@pytest.mark.parametrize(
    "model", [*SUPERVISED, nearkin.AutoKNNClassifier(), nearkin.AutoKNNRegressor()]
)
def test_masked_targets_are_refused(model):
    with pytest.raises(ValueError, match="y has a masked value at row 3"):
        model.fit(np.eye(4), np.ma.masked_equal([0, 1, 0, -9999], -9999))


def test_a_masked_value_is_missing_for_auto():
    X = np.ma.masked_equal([[0], [1], [2], [-9999]], -9999)
    assert nearkin.AutoKNNClassifier().fit(X, Y).features_[0].statistics.tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("call", TAKING_ROWS)
@pytest.mark.parametrize(
    "X",
    [
        TIMES[:, None],
        [[int(time), 0.5] for time in TIMES],
        pd.DataFrame({"time": TIMES, "x": 0.5}),
        pl.DataFrame({"time": TIMES, "x": 0.5}),
    ],
)
def test_integers_are_never_rounded(call, X):
    with pytest.raises(ValueError, match="1700000000000000001 at row 1, column 0 does not fit"):
        call(X)


def test_sparse_integers_are_never_rounded():
    with pytest.raises(ValueError, match="does not fit"):
        nearkin.KMeans(2).fit(csr_array(TIMES[:, None]))


def test_large_floats_beside_integers_are_fine():
    assert len(nearkin.Index(pd.DataFrame({"n": [1, 2**60], "x": [1e30, 0.5]}))) == 2


@pytest.mark.parametrize("name", ["times.csv", "times.parquet"])
def test_the_search_command_rounds_no_integer(cli, name):
    table = pd.DataFrame({"time": TIMES, "x": 0.5})
    table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)
    status, _, notices = cli("search", name, "--k", 1)
    assert (status, "'1700000000000000001' has too many digits" in notices) == (1, True)
