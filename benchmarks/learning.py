"""Estimators, and the command line as whole processes."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.neighbors
from sklearn.model_selection import GridSearchCV, cross_val_score

import nearkin
from benchmarks import data, peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import shape


def split_table(name):
    X, y = data.table(name)
    train, test = data.split(np.arange(len(y)), len(y) // 5)
    return X[train], np.unique(y, return_inverse=True)[1][train], X[test]


def check_votes(X, y, Q, predicted):
    """Ties may fall differently in scikit-learn."""
    assert (
        np.mean(predicted == sklearn.neighbors.KNeighborsClassifier().fit(X, y).predict(Q)) > 0.97
    )


def classify(name, package):
    X, y, Q = split_table(name)
    models = {OURS: nearkin.KNeighborsClassifier()}
    module = peers.module(package) or sklearn.neighbors
    for algorithm in peers.estimator_algorithms(X, Q):
        models[f"{package} {algorithm}"] = module.KNeighborsClassifier(
            algorithm=algorithm, n_jobs=-1
        )
    contenders = {
        label: Contender(partial(model.fit, X, y), lambda m: m.predict(Q))
        for label, model in models.items()
    }
    return Case(shape(X, Q, 5), contenders, partial(check_votes, X, y, Q))


def predict_singly():
    X, y, Q = split_table("phoneme")
    contenders = {
        label: Contender(
            partial(kind().fit, X, y),
            lambda model: [model.predict(Q[i : i + 1])[0] for i in range(1000)],
        )
        for label, kind in (
            (OURS, nearkin.KNeighborsClassifier),
            ("scikit-learn", sklearn.neighbors.KNeighborsClassifier),
        )
    }
    return Case(shape(X, Q[:1000], 5), contenders, partial(check_votes, X, y, Q[:1000]), ("query",))


def find_outliers(name):
    X = data.table(name)[0]
    X = X + np.random.default_rng(0).normal(0, 1e-4, X.shape)  # or ties would decide the scores
    models = {
        OURS: nearkin.LocalOutlierFactor(),
        "scikit-learn": sklearn.neighbors.LocalOutlierFactor(n_jobs=-1),
    }

    def check(model):
        theirs = models["scikit-learn"].fit(X).negative_outlier_factor_
        np.testing.assert_allclose(model.negative_outlier_factor_, theirs, rtol=1e-3)

    contenders = {label: Contender(partial(model.fit, X)) for label, model in models.items()}
    return Case(shape(X, X, 20), contenders, check)


def impute(name):
    from sklearn.impute import KNNImputer

    X, random = data.table(name)[0], np.random.default_rng(0)
    X = X + random.normal(0, 1e-3, X.shape)
    X[random.random(X.shape) < 0.05] = np.nan
    models = {OURS: nearkin.KNNImputer(), "scikit-learn": KNNImputer()}

    def check(filled):
        theirs = models["scikit-learn"].fit(X).transform(X[:500])
        assert np.isclose(filled[:500], theirs).mean() > 0.999

    contenders = {n: Contender(partial(model.fit_transform, X)) for n, model in models.items()}
    return Case(shape(X, X[np.isnan(X).any(axis=1)], 5), contenders, check)


def choose_k(name):
    X, y = data.table(name)
    grid = GridSearchCV(
        sklearn.neighbors.KNeighborsClassifier(), {"n_neighbors": range(1, 31)}, cv=5
    )
    contenders = {OURS: nearkin.KNeighborsClassifierCV(range(1, 31), cv=5), "GridSearchCV": grid}

    def check(model):
        theirs = sklearn.neighbors.KNeighborsClassifier(model.n_neighbors_)
        assert abs(model.best_score_ - cross_val_score(theirs, X, y).mean()) < 0.005

    return Case(
        f"{len(X):,} × {X.shape[1]}, 5 folds, k = 1 to 30",
        {n: Contender(partial(m.fit, X, y)) for n, m in contenders.items()},
        check,
    )


def thin(is_editing):
    from imblearn.under_sampling import CondensedNearestNeighbour, EditedNearestNeighbours

    X, y, _ = split_table("pendigits")
    models = {
        OURS: nearkin.Condenser("hart"),
        "imbalanced-learn": CondensedNearestNeighbour(sampling_strategy="all", random_state=0),
    }
    if is_editing:
        models = {
            OURS: nearkin.WilsonEditor(),
            "imbalanced-learn": EditedNearestNeighbours(
                sampling_strategy="all", kind_sel="mode", n_jobs=-1
            ),
        }

    def check(kept):
        assert sklearn.neighbors.KNeighborsClassifier(1).fit(*kept).score(X, y) >= (
            0.99 if is_editing else 1
        )

    return Case(
        f"{len(X):,} × 16",
        {name: Contender(partial(m.fit_resample, X, y)) for name, m in models.items()},
        check,
    )


SCRIPT = """
import sys, pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
table = pd.read_csv(sys.argv[1])
X, y = table.iloc[:, :-1], table.iloc[:, -1]
X, Q, y, truth = train_test_split(X, y, test_size=0.2, random_state=0)
print(make_pipeline(MinMaxScaler(), KNeighborsClassifier(n_jobs=-1)).fit(X, y).score(Q, truth))
"""


def evaluate(rows):
    folder, X = tempfile.TemporaryDirectory(), data.generated("uniform", rows, 8)
    path = Path(folder.name, "table.csv")
    np.savetxt(
        path, np.c_[X, X.sum(axis=1) > 4], "%.6g", ",", header=",".join("abcdefghy"), comments=""
    )

    def run(*arguments, alive=folder):
        return subprocess.run(
            [sys.executable, *arguments, path], capture_output=True, text=True, check=True
        ).stdout

    def check(output):
        assert f"of {rows // 5} held out" in output

    contenders = {
        OURS: Contender(partial(run, "-m", "nearkin", "evaluate", "--plain")),
        "pandas and scikit-learn": Contender(partial(run, "-c", SCRIPT)),
    }
    return Case(f"{rows:,} × 8, {rows // 5:,}, 5", contenders, check)


def start_up():
    def run(code):
        return subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, check=True
        ).stdout

    def check(output):
        assert output.strip() == "7"

    first = (
        "import numpy, nearkin; X = numpy.random.rand(9999, "
        "3); print(nearkin.Index(X).query(X, 2)[1][7, 0])"
    )
    contenders = {OURS: first, "import sklearn.neighbors": "import sklearn.neighbors"}
    return Case(
        "9,999 × 3, 9,999, 2",
        {name: Contender(partial(run, code)) for name, code in contenders.items()},
        check,
    )


def workloads():
    for name in ("phoneme", "letter", "magic04"):
        yield f"learn/outliers/{name}", partial(find_outliers, name)
        yield f"learn/impute/{name}", partial(impute, name)
    for name in data.TABLES:
        yield f"classify/{name}/scikit-learn", partial(classify, name, "scikit-learn")
    for name in ("phoneme", "shuttle", "magic04"):
        yield f"classify/{name}/intelex", partial(classify, name, "scikit-learn-intelex")
    yield "single/predict", predict_singly
    yield "learn/editing", partial(thin, True)
    yield "learn/condensing", partial(thin, False)
    yield "process/first-answer", start_up
    yield "process/evaluate-1000", partial(evaluate, 1000)
    yield "learn/choosing-k", partial(choose_k, "pendigits")
    yield "huge/choosing-k", partial(choose_k, "letter")
    yield "huge/evaluate-1e6", partial(evaluate, 10**6)
