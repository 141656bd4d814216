"""What each method gains or loses on real tables: `python -m benchmarks.accuracy [PART ...]`."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, root_mean_squared_error
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nearkin
from benchmarks.data import FOLDER

SPACES = {"sep": r"\s+", "header": None}
PLAIN = {"header": None}
# name: (file, read options, target, columns to leave out)
TABLES = {
    "dating": ("datingTestSet2.txt", SPACES, 3, []),
    "ecoli": ("ecoli.data", SPACES, 8, [0]),
    "glass": ("glass.data", PLAIN, 10, [0]),
    "haberman": ("haberman.csv", PLAIN, 3, []),
    "iris": ("iris.data", PLAIN, 4, []),
    "letter": ("letter-recognition.data", PLAIN, 0, []),
    "magic04": ("magic04.data", PLAIN, 10, []),
    "mammography": ("mammography.csv", PLAIN, 6, []),
    "oil-spill": ("oil-spill.csv", PLAIN, 49, [0]),
    "pendigits": ("pendigits.tra", PLAIN, 16, []),
    "penguins": ("penguins-raw.csv", {"usecols": [2, 4, 9, 10, 11, 12, 13, 14, 15]}, "Species", []),
    "phoneme": ("phoneme.csv", PLAIN, 5, []),
    "pima": ("pima-indians-diabetes.csv", PLAIN, 8, []),
    "sat": ("sat.trn", SPACES, 36, []),
    "shuttle": ("shuttle.tst", SPACES, 9, []),
    "wine": ("winequality-white.csv", {"sep": ";"}, "quality", []),
    "housing": ("housing.csv", {}, "median_house_value", []),
    "abalone": ("abalone.csv", PLAIN, 8, []),
    "auto-mpg": ("auto-mpg.data", {**SPACES, "na_values": "?"}, 0, [8]),
    "power": ("Folds5x2_pp.xlsx", {}, "EP", []),
    "sms": ("SMSSpamCollection.tsv", {"sep": "\t", "header": None, "quoting": 3}, 0, []),
}
# Auto's constants were set without looking at these.
HELD_OUT = ["glass", "letter", "oil-spill", "phoneme", "shuttle", "wine"]
CLASSIFICATION = list(TABLES)[:16]
IMBALANCED = ["mammography", "oil-spill", "haberman", "glass", "pima", "phoneme"]
REGRESSION = ["housing", "abalone", "auto-mpg", "power"]


def load(name):
    file, options, target, dropped = TABLES[name]
    path = FOLDER / file
    frame = (
        pd.read_excel(path, engine="calamine")
        if file.endswith("xlsx")
        else pd.read_csv(path, **options)
    )
    return frame.drop(columns=[target, *dropped]).rename(columns=str), frame[target].to_numpy()


def zscored(*steps):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, *steps)


def error_rate(truth, predicted):
    return np.mean(truth != predicted)


def balanced_error(truth, predicted):
    return 1 - balanced_accuracy_score(truth, predicted)


def cross_validate(make_model, X, y, loss):
    """Five folds, repeated for small tables. Returns the mean loss and the median seconds."""
    splitter = RepeatedKFold if loss is root_mean_squared_error else RepeatedStratifiedKFold
    losses, seconds = [], []
    for train, test in splitter(
        n_splits=5, n_repeats=4 if len(y) < 2000 else 1, random_state=0
    ).split(X, y):
        start = time.perf_counter()
        predicted = make_model().fit(X.iloc[train], y[train]).predict(X.iloc[test])
        seconds.append(time.perf_counter() - start)
        losses.append(loss(y[test], predicted))
    return np.mean(losses), np.median(seconds)


def compare(title, names, loss, models, timed=()):
    """Losses as ratios to the first model's, with geometric means."""
    labels = list(models)
    header = ["table", *labels, *(["time ratio"] if timed else [])]
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    ratios = {}
    for name in names:
        results = {label: cross_validate(make, *load(name), loss) for label, make in models.items()}
        base = results[labels[0]][0]
        ratios[name] = [results[label][0] / base for label in labels[1:]]
        ratios[name] += [results[timed[0]][1] / results[timed[1]][1]] if timed else []
        cells = [
            name + " †" * (name in HELD_OUT),
            f"{base:.4g}",
            *(f"{r:.2f}" for r in ratios[name]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    for label, chosen in (("all", names), ("† only", [name for name in names if name in HELD_OUT])):
        if len(chosen) > 1:
            means = np.exp(np.log([ratios[name] for name in chosen]).mean(axis=0))
            print(
                f"| **geometric mean, {label}** | | {' | '.join(f'**{m:.2f}**' for m in means)} |"
            )


def plain():
    return zscored(nearkin.KNeighborsClassifier())


def classification():
    models = {
        "5-NN error": plain,
        "Auto": nearkin.AutoKNNClassifier,
        "forest": lambda: zscored(RandomForestClassifier(n_jobs=-1, random_state=0)),
    }
    compare("Errors", CLASSIFICATION, error_rate, models, ("Auto", "forest"))


def balanced():
    models = {
        "5-NN balanced error": plain,
        "Auto, balanced": lambda: nearkin.AutoKNNClassifier(scoring="balanced_accuracy"),
        "class_weight": lambda: zscored(nearkin.KNeighborsClassifier(class_weight="balanced")),
        "k per class": lambda: zscored(nearkin.AdaptiveKNNClassifier()),
    }
    compare("Balanced errors", IMBALANCED, balanced_error, models)


def regression():
    models = {
        "5-NN RMSE": lambda: zscored(nearkin.KNeighborsRegressor()),
        "Auto": nearkin.AutoKNNRegressor,
        "forest": lambda: zscored(RandomForestRegressor(n_jobs=-1, random_state=0)),
    }
    compare("RMSE", REGRESSION, root_mean_squared_error, models, ("Auto", "forest"))


def with_noise(X):
    noise = np.random.default_rng(0).standard_normal((len(X), 20))
    return pd.concat([X, pd.DataFrame(noise).add_prefix("noise")], axis=1)


def noise():
    print("\nErrors with 20 columns of noise\n")
    print(
        "| table | 5-NN, clean | 5-NN | weight-adjusted | selector, 5-NN | Auto | noise dropped |\n"
        + "|---" * 7
        + "|"
    )
    models = [
        plain,
        lambda: zscored(nearkin.WeightAdjustedKNNClassifier()),
        lambda: zscored(nearkin.NeighborsFeatureSelector(), nearkin.KNeighborsClassifier()),
        nearkin.AutoKNNClassifier,
    ]
    for name in ["dating", "iris", "glass", "ecoli", "pima", "phoneme", "pendigits"]:
        X, y = load(name)
        errors = [cross_validate(plain, X, y, error_rate)[0]]
        errors += [cross_validate(make, with_noise(X), y, error_rate)[0] for make in models]
        kept = nearkin.NeighborsFeatureSelector().fit(with_noise(X), y).get_support()[-20:].sum()
        print(
            f"| {name} | {' | '.join(f'{error:.1%}' for error in errors)} | {20 - kept} |",
            flush=True,
        )


def thinning():
    from imblearn.pipeline import make_pipeline as with_samplers

    print("\n1-NN errors, and the share of rows kept\n")
    steps = {
        "edited": lambda: [nearkin.WilsonEditor()],
        "Hart": lambda: [nearkin.Condenser("hart")],
        "FCNN": lambda: [nearkin.Condenser()],
        "edited, then FCNN": lambda: [nearkin.WilsonEditor(), nearkin.Condenser()],
    }
    print(f"| table | all rows | {' | '.join(steps)} |\n" + "|---" * 6 + "|")
    for name in ["pendigits", "letter", "phoneme", "magic04"]:
        X, y = load(name)
        X, cells = X if name in ("pendigits", "letter") else (X - X.mean()) / X.std(), []
        for make in [list, *steps.values()]:
            model = with_samplers(*make(), nearkin.KNeighborsClassifier(1))
            error = cross_validate(lambda model=model: model, X, y, error_rate)[0]
            cells.append(f"{error:.1%} ({model[-1].n_samples_fit_ / (0.8 * len(y)):.0%})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def spam():
    from sklearn.feature_extraction.text import TfidfVectorizer

    def on_words(model):
        return lambda: make_pipeline(make_column_transformer((TfidfVectorizer(), "1")), model)

    models = {
        "cosine 5-NN error": on_words(nearkin.KNeighborsClassifier(metric="cosine")),
        "Euclidean 5-NN": on_words(nearkin.KNeighborsClassifier()),
        "k by CV": on_words(nearkin.KNeighborsClassifierCV(metric="cosine", weights="distance")),
        "k per class": on_words(nearkin.AdaptiveKNNClassifier(15, metric="cosine")),
        "weight-adjusted": on_words(nearkin.WeightAdjustedKNNClassifier()),
        "Auto": nearkin.AutoKNNClassifier,
        "forest": on_words(RandomForestClassifier(n_jobs=-1, random_state=0)),
    }
    compare("SMS spam, on TF-IDF", ["sms"], error_rate, models)


PARTS = [classification, balanced, regression, noise, thinning, spam]

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
