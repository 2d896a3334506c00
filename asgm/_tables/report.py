"""Fill in report.html. Its charts are HTML and CSS, so any script reads well and nothing loads."""

from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from asgm._rows import Array
from asgm._tables import stability
from asgm._tables.fitted import TableFit
from asgm._tables.journal import Journal
from asgm._tables.reading.dataset import TrainingTable
from asgm._tables.training import METRICS, Trials

_FEATURES_IN_A_ROW = 6


def render(
    name: str,
    data: TrainingTable,
    trained: Trials,
    fitted: TableFit,
    sample: Array,
    each: Array,
    budget: float,
    journal: Journal,
) -> str:
    """Return the page. `each` is (models, rows, features), for the rows of `data` in `sample`."""
    found = stability.measure(each)
    names = [column.name for column in data.schema.features]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=lambda share: f"{share:.0%}",
        place=lambda share: f"{100 * share:.2f}%",
        thousands=lambda count: f"{count:,.0f}",
        figure=_figure,
    )
    template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=name,
        schema=data.schema,
        rows=len(data.y),
        sampled=len(sample),
        metric=METRICS[data.schema.task],
        trained=trained,
        scores=_scores(trained),
        found=found,
        agreed=stability.AGREED,
        top=min(stability.TOP, len(names)),
        features=_features(names, found),
        rankings=_rankings(names, found, trained),
        examples=_examples(data, fitted, sample, each),
        rectifier=fitted.rectifier,
        budget=budget,
        journal=journal,
    )


def _figure(value: float, sign: str = "") -> str:
    """Three significant figures, or all of the whole part."""
    return f"{value:{sign},.0f}" if abs(value) >= 99.95 else f"{value:{sign}#.3g}"


def _scores(trained: Trials) -> dict[str, Any]:
    """Place each model on an axis; any that is worse than a blind guess sits at its start."""
    best = max(candidate.score for candidate in trained.kept)
    worst = min(candidate.score for candidate in trained.candidates)
    low = min(max(trained.baseline, worst), best - 2 * trained.tolerance)
    span = (best - low) or 1
    families: dict[str, list[dict[str, Any]]] = {}
    for c in trained.candidates:
        dot = {"at": max(0, c.score - low) / span, "kept": c.kept, "score": c.score}
        families.setdefault(c.family, []).append(dot)
    return {"best": best, "low": low, "band": trained.tolerance / span, "families": families}


def _features(names: list[str], found: stability.Stability) -> list[dict[str, Any]]:
    scale = found.own_importance.max() or 1
    return [
        {
            "name": names[i],
            "importance": found.importance[i],
            "bar": found.importance[i] / scale,
            "low": found.own_importance[:, i].min() / scale,
            "high": found.own_importance[:, i].max() / scale,
            "rank": found.rank[i],
            "best": found.rank_range[0, i],
            "worst": found.rank_range[1, i],
            "rank_holds": found.rank_holds[i],
            "sign": found.sign_agreement[i],
            "sign_holds": found.sign_agreement[i] >= stability.AGREED,
        }
        for i in np.argsort(found.rank, kind="stable")
    ]


def _rankings(
    names: list[str], found: stability.Stability, trained: Trials
) -> list[dict[str, Any]]:
    """The five leading features of the set, of a typical model and of the most distant one."""

    def leaders(rank: Array) -> list[tuple[str, int]]:
        return [(names[i], found.rank[i]) for i in np.argsort(rank, kind="stable")[:5]]

    order = np.argsort(found.distance)
    singles = {"A typical model": order[(len(order) - 1) // 2], "The most distant": order[-1]}
    return [{"title": "The whole set", "model": None, "leaders": leaders(found.rank)}] + [
        {"title": title, "model": trained.kept[i], "leaders": leaders(found.own_rank[i])}
        for title, i in singles.items()
    ]


def _examples(
    data: TrainingTable, fitted: TableFit, sample: Array, each: Array
) -> list[dict[str, Any]]:
    """Explain the rows with the highest, the middle and the lowest prediction."""
    schema, X = data.schema, data.X[sample]
    predicted = fitted.models.predict(X)
    base = fitted.models.predict(fitted.saved.references).mean(axis=0)
    target = np.full(len(X), predicted.shape[1] - 1)
    if schema.task == "multiclass":
        target = predicted.argmax(axis=1)
    order = np.argsort(predicted[np.arange(len(X)), target])
    examples = []
    for title, row in {"High": order[-1], "Middling": order[len(X) // 2], "Low": order[0]}.items():
        values, low, high = each[:, row].mean(axis=0), each[:, row].min(0), each[:, row].max(0)
        shown = np.argsort(-np.abs(values), kind="stable")[:_FEATURES_IN_A_ROW]
        start = min(0, low[shown].min())
        span = (max(0, high[shown].max()) - start) or 1
        bars = [
            {
                "name": schema.features[i].name,
                "cell": schema.features[i].show(X[row, i]),
                "value": values[i],
                "left": (min(0, values[i]) - start) / span,
                "bar": abs(values[i]) / span,
                "low": (low[i] - start) / span,
                "high": (high[i] - start) / span,
            }
            for i in shown
        ]
        examples.append(
            {
                "title": title,
                "line": data.lines[sample[row]],
                "label": schema.target.levels[target[row]] if schema.target.levels else None,
                "actual": schema.target.show(data.y[sample[row]]),
                "prediction": predicted[row, target[row]],
                "base": base[target[row]],
                "zero": -start / span,
                "bars": bars,
                "rest": np.delete(values, shown).sum() if len(values) > len(shown) else None,
            }
        )
    return examples
