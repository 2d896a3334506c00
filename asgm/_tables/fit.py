"""The steps of ``asgm fit``, and the sizes that it chooses."""

import warnings
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asgm._files import atomic_file
from asgm._rectifier import Rectifier
from asgm._saving.folder_1 import SavedFit
from asgm._tables import FAMILIES, report, training
from asgm._tables.fitted import TableFit
from asgm._tables.journal import Journal
from asgm._tables.reading.dataset import TrainingTable
from asgm.exceptions import NoGainWarning

REFERENCES = 100
FEWEST_RECTIFIER_ROWS = 500
WIDE = 100  # features; beyond it, explaining by permutation takes too long to be the default


@dataclass(frozen=True, kw_only=True)
class FitFlags:
    """The flags of ``asgm fit`` that shape the set."""

    models: int
    families: Sequence[str]
    tolerance: float | None
    budget: float
    seed: int
    jobs: int


def fit_table(
    data: TrainingTable, name: str, settings: FitFlags, out: Path, journal: Journal
) -> tuple[TableFit, Exception | None]:
    """Train a set and its rectifier, and write them and the report into the empty folder `out`.

    Returns:
        The set, and the error that stopped the report, if one did.
    """
    columns = [data.schema.features[place] for place in data.schema.shown]
    journal.note(*data.notes, _describe(data), *(f"  {column.summary()}" for column in columns))
    journal.warn(data.warnings)
    journal.warn(
        f"Column {leak!r} gives the target away: alone, it predicts it almost perfectly. If it is "
        "known only afterwards, leave it out with --drop."
        for leak in training.find_leaks(data)
    )
    trained = _train(data, settings, journal)
    members = [training.for_saving(candidate, data) for candidate in trained.kept]
    references = training.choose_references(data, REFERENCES)
    fitted = TableFit(
        SavedFit(data.schema, members, references, settings.seed), settings.jobs, progress=None
    )
    _rectify(fitted, data, settings, journal)
    fitted.save(out)

    try:
        sample = trained.held_out[: _affordable(data, 150, 40)]
        journal.note(
            f"The report compares every model's explanation on {_part(sample, trained.held_out)} "
            f"held-out rows, against {len(references)} reference rows."
        )
        each = fitted.models.explain_each(data.X[sample])
        page = report.render(name, data, trained, fitted, sample, each, settings.budget, journal)
        with atomic_file(out / "report.html") as temporary:
            temporary.write_text(page, encoding="utf-8", errors="replace")
    except Exception as error:  # whatever it is, it must not cost the models
        return fitted, error
    return fitted, None


def _describe(data: TrainingTable) -> str:
    schema = data.schema
    classes = schema.target.levels
    if schema.task == "binary":
        task = f"binary classification; the probability of {classes[1]!r} is explained"
    elif schema.task == "multiclass":
        task = f"multi-class classification, {len(classes)} classes; the predicted one is explained"
    else:
        task = "regression"
    return (
        f"Read {len(data.y):,} rows. The task for {schema.target.name!r} is {task}. "
        f"Features ({len(schema.features):,}):"
    )


def _train(data: TrainingTable, settings: FitFlags, journal: Journal) -> training.Trials:
    families = settings.families or FAMILIES
    if not settings.families and len(data.schema.features) > WIDE:
        families = ["xgboost"] * (data.schema.task == "regression") + ["forest", "extra-trees"]
        journal.note(
            f"With over {WIDE} features, only the families that are quick to explain are trained; "
            "--families adds others."
        )
    journal.step(f"Training {settings.models} models ({', '.join(families)}) ...")
    trained = training.train_set(
        data,
        settings.models,
        families,
        tolerance=settings.tolerance,
        seed=settings.seed,
        jobs=settings.jobs,
    )
    kept, best = trained.kept, max(candidate.score for candidate in trained.kept)
    metric = training.METRICS[data.schema.task]
    journal.note(
        f"Kept {len(kept)} of {len(trained.candidates)} models, within {trained.tolerance:.3f} of "
        f"the best {metric} ({best:.3f}): {_tally(Counter(c.family for c in kept))}."
    )
    if len(kept) < settings.models:
        journal.warn(
            [f"Only {len(kept)} models were good enough; a higher --tolerance keeps more."]
        )
    if best - trained.baseline <= 2 * max(0.01, trained.noise):
        journal.warn(
            [
                f"The models barely beat a blind guess ({metric} {trained.baseline:.3f}), "
                "so their explanations say little about the data."
            ]
        )
    return trained


def _rectify(fitted: TableFit, data: TrainingTable, settings: FitFlags, journal: Journal) -> None:
    size = len(fitted.models)
    if len(data.X) < FEWEST_RECTIFIER_ROWS:
        reason = (
            f"a table of under {FEWEST_RECTIFIER_ROWS} rows is too small for a rectifier to pay"
        )
    elif settings.budget >= size:
        reason = f"a budget of {settings.budget:g} covers all {size} models, so needs no rectifier"
    else:
        rng = np.random.default_rng(settings.seed)
        rows = rng.permutation(len(data.X))[: _affordable(data, 1000, 300)]
        journal.note(f"The rectifier is fitted on {_part(rows, data.X)} rows.")
        labels = 4 * settings.budget
        fitted.rectifier = Rectifier(
            fitted.models,
            budget=settings.budget,
            label_budget=labels if labels < size else None,
            seed=settings.seed,
        )
        with warnings.catch_warnings(action="ignore", category=NoGainWarning):  # said below
            evidence = fitted.rectifier.fit(data.X[rows]).report_
        if not evidence.helps:
            journal.note("The rectifier's network did not beat its input, so that input is used.")
        journal.step(
            f"For the work of {settings.budget:g} of the {size} models, its squared error is "
            f"{evidence.gain:,.1f} times smaller than a single model's."
        )
        return
    journal.note(f"Using the standard explanation, the mean over all the models: {reason}.")


def _affordable(data: TrainingTable, most: int, least: int) -> int:
    """Choose a number of rows to explain: a row costs more with each feature and each class."""
    schema = data.schema
    cost = len(schema.features) * (len(schema.target.levels) if schema.task == "multiclass" else 1)
    return max(least, min(most, most * 25 // cost))


def _part(some: Sized, whole: Sized) -> str:
    return ("all" if len(some) == len(whole) else f"{len(some):,} of the") + f" {len(whole):,}"


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())
