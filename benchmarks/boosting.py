"""Auto beside gradient boosting on mixed tables: `python -m benchmarks.boosting [tuned|held-out]`.

Each peer is at its defaults, and is given the categories as such.
"""

import sys
import time
import warnings

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

import nearkin
from benchmarks import mixed_tables as tables
from benchmarks.accuracy import zscored

FOLDS = 4
GROUPS = {
    "tuned": [tables.TUNED_CLASSES, tables.TUNED_AMOUNTS],
    "held-out": [tables.HELD_OUT_CLASSES, tables.HELD_OUT_AMOUNTS],
}


def auto(X, has_classes):
    return nearkin.AutoKNNClassifier() if has_classes else nearkin.AutoKNNRegressor(), X


def catboost(X, has_classes):
    from catboost import CatBoostClassifier, CatBoostRegressor

    names = list(X.select_dtypes("category"))
    kind = CatBoostClassifier if has_classes else CatBoostRegressor
    # It takes no missing category.
    X = X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in names})
    return kind(cat_features=names, verbose=False, allow_writing_files=False), X


def lightgbm(X, has_classes):
    from lightgbm import LGBMClassifier, LGBMRegressor

    return (LGBMClassifier if has_classes else LGBMRegressor)(verbose=-1), X


def forest(X, has_classes):
    kind = RandomForestClassifier if has_classes else RandomForestRegressor
    return zscored(kind(n_jobs=-1, random_state=0)), X


def scores(make, X, y, has_classes):
    """The error or RMSE, the log loss, and the seconds to fit and predict a fold."""
    folds = (StratifiedKFold if has_classes else KFold)(FOLDS, shuffle=True, random_state=0)
    answers, seconds = np.empty((len(y), y.max() + 1) if has_classes else len(y)), []
    for train, test in folds.split(X, y):
        model, given = make(X, has_classes)
        start = time.perf_counter()
        model.fit(given.iloc[train], y[train])
        answers[test] = (model.predict_proba if has_classes else model.predict)(given.iloc[test])
        seconds.append(time.perf_counter() - start)
    if has_classes:
        return np.mean(answers.argmax(axis=1) != y), log_loss(y, answers), np.median(seconds)
    return root_mean_squared_error(y, answers), np.nan, np.median(seconds)


def cells(ratios):
    return " | ".join("" if np.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios)


def compare(names):
    print(
        "\n| table | error or RMSE | ÷ CatBoost | ÷ LightGBM | log loss ÷ CatBoost | ÷ LightGBM "
        "| time ÷ CatBoost | ÷ forest |\n" + "|---" * 8 + "|"
    )
    ratios = []
    for name in names:
        table = (*tables.load(name), tables.has_classes(name))
        ours, cat, light, trees = (
            np.array(scores(make, *table)) for make in (auto, catboost, lightgbm, forest)
        )
        theirs = [cat[0], light[0], cat[1], light[1], cat[2], trees[2]]
        ratios.append(ours.repeat(2) / theirs)
        print(f"| {name} | {ours[0]:.4g} | {cells(ratios[-1])} |", flush=True)
    print(f"| **geometric mean** | | {cells(np.exp(np.log(ratios).mean(axis=0)))} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for group in sys.argv[1:] or GROUPS:
        for names in GROUPS[group]:
            compare(names)
