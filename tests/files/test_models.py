import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearkin
from tests.files.test_reading import EDITS, mutated

VERSION_1 = Path(__file__).with_name("version1.model")
ASKED = pd.DataFrame(
    {
        "size": [1.2, 8.5, np.nan],
        "colour": ["red", "new", "blue"],
        "note": ["tiny cheap thing", "很大的东西", ""],
    }
)


def mixed_table():
    rng = np.random.default_rng(0)
    is_big = np.arange(60) % 2 == 1
    phrases = [["tiny cheap thing", "小东西"], ["huge heavy thing", "很大的东西"]]
    notes = [f"{rng.choice(phrases[n % 2])} {n}" for n in range(60)]
    return pd.DataFrame(
        {
            "size": rng.random(60) * 6 + 4 * is_big,
            "colour": rng.choice(["red", "blue", None], 60),
            "note": notes,
        }
    ), is_big


@pytest.mark.parametrize(
    "labels", [[False, True], [3, 7], [1.0, 2.0], ["007", "大"], np.array(["a", "b"], object)]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"scale": "quantile", "learn": "map", "condense": True, "class_weight": "balanced"}],
)
def test_a_model_comes_back_whole(tmp_path, labels, options):
    X, is_big = mixed_table()
    model = nearkin.AutoKNNClassifier(**options).fit(X, np.asarray(labels)[is_big * 1])
    nearkin.save(model, tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.choices_) == (model.get_params(), model.choices_)
    for ours, theirs in zip(loaded.explain(ASKED), model.explain(ASKED), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_regressor_comes_back_whole(tmp_path, rng):
    X = rng.random((80, 3))
    model = nearkin.AutoKNNRegressor().fit(X, X[:, 0])
    nearkin.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        nearkin.load(tmp_path / "model").predict(X + 0.1), model.predict(X + 0.1)
    )


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_still_opens(version):
    """The files stand for those that users have saved. Never write them again."""
    model = nearkin.load(VERSION_1.with_name(f"version{version}.model"))
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    why = model.explain(ASKED)
    assert model.table_.columns == ["size", "colour", "note", "kind"]
    assert (why.predictions.tolist(), why.indices.tolist()) == (
        expected["predictions"],
        expected["indices"],
    )
    np.testing.assert_allclose(why.distances, expected["distances"])


def test_a_format_2_model_fitted_in_python_reads_times_as_it_did():
    """It counted a zoned time by the wall clock, named truth values 0 and 1, and had 40 flags."""
    rows = np.arange(48)
    X = pd.DataFrame(
        {
            "at": pd.date_range("2024-01-01", periods=48, freq="h", tz="Asia/Tokyo"),
            "wait": pd.to_timedelta(rows % 7, "h"),
            "ok": pd.Categorical(rows % 2 == 0),
            "shop": [f"s{n % 40}" for n in rows],
        }
    )
    why = nearkin.load(VERSION_1.with_name("version2-python.model")).explain(X)
    np.testing.assert_array_equal(why.predictions, rows)
    assert why.distances.max() < 1e-9


def rewritten(path, name, change):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
    return path


def test_format_1_percentages_become_units(tmp_path):
    def change(text):
        return text.replace(b'"percents": []', b'"percents": [0]')

    model = nearkin.load(rewritten(tmp_path / "model", "model.json", change))
    assert [feature.meaning.unit for feature in model.features_] == ["%", None, None]


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "model"
    for content, message in (
        (VERSION_1.read_bytes()[:-200], "damaged or cut short"),
        (b"a,b\n", "not a nearkin model"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            nearkin.load(path)
    with pytest.raises(ValueError, match="format 99, from a newer nearkin"):
        nearkin.load(
            rewritten(
                path, "model.json", lambda text: text.replace(b'"version": 1', b'"version": 99')
            )
        )
    with pytest.raises(ValueError, match="unpacked size"):
        nearkin.load(rewritten(path, "rows.npy", lambda _: bytes(50_000_000)))
    with pytest.raises(TypeError, match="AutoKNN"):
        nearkin.save(nearkin.KNeighborsClassifier(), path)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(
    st.sampled_from(
        [
            None,
            "model.json",
            "rows.npy",
            "projection.npy",
            "knots.npy",
            "column1.npy",
            "targets.npy",
        ]
    ),
    EDITS,
)
def test_a_mutated_file_gives_a_model_or_a_clear_error(tmp_path, name, edits):
    path = tmp_path / "model"
    if name is None:
        path.write_bytes(mutated(VERSION_1.read_bytes(), edits))
    else:
        rewritten(path, name, lambda content: mutated(content, edits))
    try:
        outcome = nearkin.load(path).n_features_in_ == 3
    except ValueError as error:
        outcome = str(path) in str(error)
    assert outcome
