"""Train a varied set of models, and keep those that are as good as the best."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
import xgboost
from joblib import Parallel, delayed, parallel_config
from sklearn import ensemble, linear_model, metrics, neural_network, tree
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from asgm._rows import Array
from asgm._saving.models.convert import to_plain
from asgm._tables.reading.dataset import TableSchema, TrainingTable

METRICS = {"binary": "ROC AUC", "multiclass": "accuracy", "regression": "R²"}


@dataclass
class Candidate:
    """A trained model and its score on the held-out rows."""

    family: str
    model: Any
    score: float
    kept: bool = False


@dataclass
class Trials:
    """Every model that was tried.

    Attributes:
        candidates: In the order of training.
        tolerance: How far below the best score a kept model may be.
        noise: The standard error of a score, from the held-out rows being few.
        baseline: The score of a guess that ignores the features.
        held_out: The places of the rows that no model was trained on.
    """

    candidates: list[Candidate]
    tolerance: float
    noise: float
    baseline: float
    held_out: Array

    @property
    def kept(self) -> list[Candidate]:
        """The members of the set."""
        return [candidate for candidate in self.candidates if candidate.kept]


def train_set(
    data: TrainingTable,
    size: int,
    families: Sequence[str],
    *,
    tolerance: float | None,
    seed: int,
    jobs: int,
) -> Trials:
    """Train until `size` models are within `tolerance` of the best, or three rounds have passed.

    The first round takes the families in turn. Later ones replace the dropped models from the
    families that did well. The default tolerance is 0.01, or the best score's standard error if
    that is more: the held-out rows cannot tell closer models apart.
    """
    schema = data.schema
    train, test = _split(data.y, schema.task, 0.2, np.random.default_rng(0))
    X, y, X_test, y_test = data.X[train], data.y[train], data.X[test], data.y[test]
    tried: list[Candidate] = []
    good: list[Candidate] = []
    for _ in range(3):
        pool = [f for f in families if not good or any(c.family == f for c in good)]
        wanted = [pool[i % len(pool)] for i in range(size - len(good))]
        with parallel_config(backend="loky", inner_max_num_threads=1):
            models = Parallel(n_jobs=jobs)(
                delayed(_train)(family, X, y, schema, (seed, number))
                for number, family in enumerate(wanted, len(tried))
            )
        for family, model in zip(wanted, models, strict=True):
            tried.append(Candidate(family, model, _score(schema, y_test, _predict(model, X_test))))
        best = max(tried, key=lambda candidate: candidate.score)
        noise = _standard_error(schema, y_test, _predict(best.model, X_test))
        within = max(0.01, noise) if tolerance is None else tolerance
        good = [candidate for candidate in tried if best.score - candidate.score <= within]
        if len(good) >= size:
            break
    if len(good) < 2:
        good = sorted(tried, key=lambda candidate: -candidate.score)[:2]
        within = good[0].score - good[1].score
        if tolerance is not None:
            raise ValueError(
                f"no other model came within {tolerance:g} of the best {METRICS[schema.task]}; "
                f"the nearest was {within:.2g} below it, so raise --tolerance"
            )
    for candidate in good[:size]:
        candidate.kept = True
    return Trials(tried, within, noise, _baseline(schema, y_test), test)


def for_saving(candidate: Candidate, data: TrainingTable) -> Any:
    """Return a booster as it is, and any other model as plain arrays that predict as it does."""
    if isinstance(candidate.model, xgboost.Booster):
        return candidate.model
    schema = data.schema
    rows = np.vstack([data.X[:: 1 + len(data.X) // 2000], np.full(len(schema.features), np.nan)])
    own = _predict(candidate.model, rows).reshape(len(rows), -1)
    plain = to_plain(candidate.model, len(schema.features), schema.classes)
    if not np.abs(plain.predict(rows, plain.units[0]) - own).max() <= 1e-6 * np.abs(own).max():
        raise ValueError(
            f"this asgm cannot save the {candidate.family} models of scikit-learn "
            f"{sklearn.__version__}; upgrade asgm, or leave that family out of --families"
        )
    return plain


def find_leaks(data: TrainingTable) -> list[str]:
    """Name the features from which a single tree, given nothing else, predicts almost perfectly."""
    schema = data.schema
    train, test = _split(data.y, schema.task, 0.3, np.random.default_rng(0))
    train, test = train[:5000], test[:2000]
    kind = (
        tree.DecisionTreeRegressor if schema.task == "regression" else tree.DecisionTreeClassifier
    )
    allowed = 0.05 * (1 - _baseline(schema, data.y[test]))
    leaks = []
    for place, column in enumerate(schema.features):
        values = data.X[:, [place]]
        model = kind(max_leaf_nodes=256, random_state=0).fit(values[train], data.y[train])
        if 1 - _score(schema, data.y[test], _predict(model, values[test])) < allowed:
            leaks.append(column.name)
    return leaks


def choose_references(data: TrainingTable, count: int) -> Array:
    """Return (count, features): of 200 random samples of rows, the most like the whole table.

    They define what "higher than usual" means, so they depend on the table and not on the seed.
    """
    if len(data.X) <= count:
        return data.X
    rng = np.random.default_rng(0)
    pool = rng.permutation(len(data.X))[:20_000]
    columns = np.column_stack([data.X[pool], data.y[pool]])
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in columns.T])
    ranks = (ranks - ranks.mean(axis=0)) / (ranks.std(axis=0) + 1e-9)
    draws = (rng.choice(len(pool), count, replace=False) for _ in range(200))
    return data.X[pool[min(draws, key=lambda draw: np.square(ranks[draw].mean(axis=0)).sum())]]


def _split(y: Array, task: str, share: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Hold out a share of each class, but never its only row. Each part starts with every class."""
    order = rng.permutation(len(y))
    classes = np.zeros(len(y)) if task == "regression" else y[order]
    held, turn = np.zeros(len(y), bool), np.zeros(len(y))
    for label in np.unique(classes):
        (members,) = np.nonzero(classes == label)
        count = min(max(1, round(share * len(members))), len(members) - 1)
        held[members[:count]] = True
        for part in (members[:count], members[count:]):
            turn[part] = np.linspace(0, 1, len(part), endpoint=False)
    mixed = np.argsort(turn, kind="stable")
    return order[mixed[~held[mixed]]], order[mixed[held[mixed]]]


def _predict(model: Any, X: Array) -> Array:
    """Return (rows,) values or second-class probabilities, or (rows, classes) probabilities."""
    if isinstance(model, xgboost.Booster):
        return np.asarray(model.inplace_predict(X))
    return np.asarray(getattr(model, "predict_proba", model.predict)(X))


def _score(schema: TableSchema, y: Array, predicted: Array) -> float:
    if schema.task == "regression":
        return float(metrics.r2_score(y, predicted))
    if schema.task == "multiclass":
        return float(np.mean(predicted.argmax(axis=1) == y))
    return float(metrics.roc_auc_score(y, predicted.reshape(len(y), -1)[:, -1]))


def _baseline(schema: TableSchema, y: Array) -> float:
    if schema.task == "multiclass":
        return float(np.bincount(y).max() / len(y))
    return 0.5 if schema.task == "binary" else 0.0


def _standard_error(schema: TableSchema, y: Array, predicted: Array) -> float:
    """Bootstrap the score. A perfect one on a few rows is still only good to within one row."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(y), size=len(y)) for _ in range(50))
    scores = [_score(schema, y[draw], predicted[draw]) for draw in draws if np.ptp(y[draw])]
    return max(float(np.std(scores or [0])), 1 / len(y))


def _train(family: str, X: Array, y: Array, schema: TableSchema, seed: tuple[int, int]) -> Any:
    """Train one model with settings of its own, on its own nine tenths of the rows."""
    rng = np.random.default_rng(seed)
    own, rest = _split(y, schema.task, 0.1, rng)
    if family == "xgboost":
        return _boost(X, y, own, rest, schema, rng)
    model = _ESTIMATORS[family](schema, len(own), rng)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)  # the held-out score judges the model
        show = warnings.showwarning

        def show_unless_interrupted(*warning: Any) -> None:
            # A network catches Ctrl-C, and only warns: pass the interruption on.
            if isinstance(interruption := sys.exception(), KeyboardInterrupt):
                raise interruption
            show(*warning)

        warnings.showwarning = show_unless_interrupted  # type: ignore[assignment]
        return model.fit(X[own], y[own])


def _boost(
    X: Array, y: Array, own: Array, rest: Array, schema: TableSchema, rng: np.random.Generator
) -> xgboost.Booster:
    objectives: dict[str, dict[str, Any]] = {
        "binary": {"objective": "binary:logistic"},
        "multiclass": {"objective": "multi:softprob", "num_class": len(schema.target.levels)},
        "regression": {"objective": "reg:squarederror"},
    }
    settings = objectives[schema.task] | {
        "max_depth": int(rng.integers(3, 7)),
        "eta": rng.uniform(0.12, 0.3),
        "subsample": rng.uniform(0.6, 1),
        "colsample_bynode": rng.uniform(0.5, 1),
        "seed": _draw_seed(rng),
        "nthread": 1,
    }
    booster = xgboost.train(
        settings,
        xgboost.DMatrix(X[own], y[own], nthread=1),
        num_boost_round=max(30, 300 // settings.get("num_class", 1)),
        evals=[(xgboost.DMatrix(X[rest], y[rest], nthread=1), "rest")],
        early_stopping_rounds=10,
        verbose_eval=False,
    )
    return booster[: booster.best_iteration + 1]


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def _tree_settings(rows: int, rng: np.random.Generator) -> dict[str, Any]:
    return {
        "n_estimators": 40,
        "max_leaf_nodes": int(rng.integers(64, 257)),
        "min_samples_leaf": int(rng.integers(1, 2 + min(10, rows // 200))),
        "random_state": _draw_seed(rng),
    }


def _forest(schema: TableSchema, rows: int, rng: np.random.Generator) -> Any:
    regression = schema.task == "regression"
    kind = ensemble.RandomForestRegressor if regression else ensemble.RandomForestClassifier
    return kind(
        max_features=rng.uniform(0.5, 1) if regression else rng.uniform(0.2, 0.5),
        max_samples=min(rows, max(4000, rows // 5)),
        **_tree_settings(rows, rng),
    )


def _extra_trees(schema: TableSchema, rows: int, rng: np.random.Generator) -> Any:
    regression = schema.task == "regression"
    kind = ensemble.ExtraTreesRegressor if regression else ensemble.ExtraTreesClassifier
    return kind(
        max_features=rng.uniform(0.6, 1),
        bootstrap=True,
        max_samples=min(rows, max(4000, rows // 3)),
        **_tree_settings(rows, rng),
    )


def _network(schema: TableSchema, rows: int, rng: np.random.Generator) -> Any:
    settings = {
        "hidden_layer_sizes": (int(rng.integers(16, 49)),) * int(rng.integers(1, 3)),
        "alpha": 10 ** rng.uniform(-3, -1),
        "learning_rate_init": 0.005,
        "batch_size": min(rows, int(np.clip(rows // 20, 32, 512))),
        "max_iter": int(np.clip(400_000 // rows, 15, 100)),
        "random_state": _draw_seed(rng),
    }
    if schema.task != "regression":
        return _scaled(schema, neural_network.MLPClassifier(**settings))
    network = neural_network.MLPRegressor(**settings)
    return _scaled(schema, TransformedTargetRegressor(network, transformer=StandardScaler()))


def _linear(schema: TableSchema, rows: int, rng: np.random.Generator) -> Any:
    penalty = 10 ** rng.uniform(-1, 1)
    if schema.task == "regression":
        return _scaled(schema, linear_model.Ridge(alpha=penalty))
    model = linear_model.LogisticRegression()
    # scikit-learn 1.10 replaces C by its inverse.
    setting = {"alpha": penalty} if "alpha" in model.get_params() else {"C": 1 / penalty}
    return _scaled(schema, model.set_params(**setting))


def _scaled(schema: TableSchema, model: Any) -> Any:
    """Give a model that is not a tree one-hot categories, and scaled numbers without gaps."""
    is_category = np.array([column.kind == "category" for column in schema.features])
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    fill = SimpleImputer(add_indicator=True, keep_empty_features=True)
    parts = [
        ("categories", one_hot, np.flatnonzero(is_category).tolist()),
        ("numbers", make_pipeline(fill, StandardScaler()), np.flatnonzero(~is_category).tolist()),
    ]
    return make_pipeline(ColumnTransformer(parts), model)


_ESTIMATORS: dict[str, Callable[[TableSchema, int, np.random.Generator], Any]] = {
    "forest": _forest,
    "extra-trees": _extra_trees,
    "network": _network,
    "linear": _linear,
}
