# mypy: disable-error-code="import-untyped"
"""How well mpisurv predicts held-out rows of real cohorts, beside boosted trees and a random survival forest.

Every method gets the same five folds, dealt several times for the small cohorts, and the same scorer. Harrell's
concordance and the Brier score are means over the folds. Calibration is the worst gap between predicted and
Kaplan-Meier survival over the deciles of a repeat's pooled predictions; with under 150 events there are fewer groups.

A difference is from the first method, on the same rows. Its standard error allows for chance in the rows, but not in
the fits, and a row counts once however often it is held out. That of calibration is from a bootstrap, and is rough.
Seconds are for one fold on one core: tuning, fitting and predicting.

The learners, which prediction_fits.py describes, are installed into an environment of their own. Their predictions
are cached by data, folds and settings. NHANES and the French claims are the tables of peers.py; the claims also
need the columns job_type and underwriting_type.
"""

import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import cohorts
import numpy as np
import pandas as pd
from cohorts import Cohort
from harness import ROOT, Failed, Results, parser, run, scratch, warm_up
from peers import installed
from prediction_fits import LEARNERS
from threadpoolctl import threadpool_limits

import mpisurv
from mpisurv.arrays import Floats, Ints
from mpisurv.metrics.calibration import calibration
from mpisurv.metrics.estimate import Influenced
from mpisurv.metrics.scores import Judge
from mpisurv.parallel.comm import SERIAL

OURS: dict[str, tuple[str, dict[str, Any]]] = {  # a class, and its parameters
    "splines": ("ModelAveraging", {"splines": True}),
    "average": ("ModelAveraging", {}),
    "constant": ("ModelAveraging", {"spread": "constant"}),
    "cox": ("CoxRegression", {}),
}
METHODS = (*OURS, *LEARNERS)
CACHE, ENVIRONMENT = ROOT / "out/benchmarks/predictions", ROOT / "out/benchmarks/peers-env"
SCORES = ("Concordance", "Brier", "Calibration")
RESAMPLES = 30
LINEAR_SIZES = ((300, 5), (1000, 5), (1000, 15), (10_000, 15))
REPLICATIONS, NEW_ROWS = 20, 20_000
COLUMNS = {"Cohort": "", "Method": ""}
COLUMNS |= {heading: ".4f" for name in SCORES for heading in (name, f"Δ {name.lower()} (SE)")} | {"Seconds": ".2f"}


class Predictions(NamedTuple):
    risk: Floats  # repeats x rows, each from the fit that never saw the row
    survival: Floats  # likewise, past the cohort's time
    seconds: Floats  # of each fit


class Standing(NamedTuple):
    scores: dict[str, Influenced]
    seconds: float


def held_out(cohort: Cohort, estimator: Callable[[], Any]) -> Predictions:
    """Of anything with mpisurv's `fit`, `predict_risk` and `predict_survival`."""
    risk, survival, seconds = np.empty(cohort.folds.shape), np.empty(cohort.folds.shape), []
    # Warnings of tied times and outlying rows would break up the table. A fit that did not converge cannot predict.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=mpisurv.FitWarning):
        for repeat, held in cohort.splits():
            x, y, new = cohort.x[~held], cohort.y[~held], cohort.x[held]
            began = perf_counter()
            model = estimator().fit(x, y)
            risk[repeat, held] = model.predict_risk(new)
            survival[repeat, held] = model.predict_survival(new, [cohort.time])[:, 0]
            seconds.append(perf_counter() - began)
    return Predictions(risk, survival, np.array(seconds))


def learned(cohort: Cohort, name: str, cache: Path = CACHE, environment: Path = ENVIRONMENT) -> Predictions:
    """A learner's predictions. It is installed and run only if the cache lacks them."""
    learner = LEARNERS[name]
    given: dict[str, Any] = {
        "x": pd.get_dummies(cohort.x).to_numpy(float),
        "time": cohort.outcomes.time,
        "event": cohort.outcomes.event,
        "folds": cohort.folds,
        "at": np.array(cohort.time, float),
    }
    key = hashlib.sha256(json.dumps([learner.needs, learner.settings]).encode())
    for array in given.values():
        key.update(array.tobytes())
    path = Path(cache) / f"{cohort.name}-{name}-{key.hexdigest()[:16]}.npz"
    if not path.exists():
        python = installed(learner.needs, Path(environment))
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch(path.parent) as folder:  # so that an interrupted run leaves no entry
            np.savez(folder / "given.npz", **given)
            run([python, ROOT / "benchmarks/prediction_fits.py", name, folder / "given.npz", folder / path.name])
            (folder / path.name).replace(path)
    with np.load(path) as saved:
        return Predictions(**saved)


def score(cohort: Cohort, predictions: Predictions, resamples: int = RESAMPLES) -> Standing:
    """Subtracting two scores of one cohort pairs them. With no resamples, calibration's standard error is zero."""
    concordances, briers = [], []
    for repeat, held in cohort.splits():
        judge = Judge.of(cohort.outcomes[held], SERIAL)
        concordances.append(judge.concordance(predictions.risk[repeat, held]).harrell)
        briers.append(judge.brier(predictions.survival[repeat, held], cohort.time))
    scores = (
        over_folds(cohort, concordances),
        over_folds(cohort, briers),
        calibration_error(cohort, predictions.survival, resamples),
    )
    return Standing(dict(zip(SCORES, scores, strict=True)), float(predictions.seconds.mean()))


def over_folds(cohort: Cohort, scores: Sequence[Influenced]) -> Influenced:
    """The mean. Each row's influences add up over the repeats, which are not fresh data."""
    influence = np.zeros(len(cohort.outcomes))
    for (_, held), each in zip(cohort.splits(), scores, strict=True):
        influence[held] += each.influence / len(scores)
    return Influenced(float(np.mean([each.value for each in scores])), influence)


def calibration_error(cohort: Cohort, survival: Floats, resamples: int) -> Influenced:
    """The mean over the repeats of the worst group's. Its influences are those of resamples, the same for all."""

    def worst(rows: Ints, predicted: Floats) -> float:
        groups = calibration(cohort.outcomes[rows], predicted[rows], cohort.time, SERIAL)
        return float(np.nanmax([abs(group.predicted - group.observed) for group in groups]))

    def error(rows: Ints) -> float:
        return float(np.mean([worst(rows, predicted) for predicted in survival]))

    count, random = len(cohort.outcomes), np.random.default_rng(cohorts.SEED)
    if resamples < 2:
        return Influenced(error(np.arange(count)), np.zeros(0))
    errors = np.array([error(random.integers(count, size=count)) for _ in range(resamples)])
    return Influenced(error(np.arange(count)), (errors - errors.mean()) / np.sqrt(resamples - 1))


def over_cohorts(standings: Sequence[Standing]) -> Standing:
    """Each cohort counts alike."""
    alike = [1] * len(standings)
    scores = {name: Influenced.mean([each.scores[name] for each in standings], alike) for name in SCORES}
    return Standing(scores, float(np.mean([each.seconds for each in standings])))


def add_rows(results: Results, label: str, standings: Mapping[str, Standing]) -> None:
    first = next(iter(standings.values()))
    for method, standing in standings.items():
        cells: list[object] = []
        gaps = {name: (standing.scores[name] - first.scores[name]).estimate(SERIAL) for name in SCORES}
        for name, gap in gaps.items():
            shown = None if standing is first else f"{gap.value:+.4f} ({gap.standard_error:.4f})"
            cells += [standing.scores[name].value, shown]
        results.add(label, method, *cells, standing.seconds, differences={name: vars(gaps[name]) for name in gaps})


def title(method: str) -> str:
    if method in LEARNERS:
        return LEARNERS[method].title
    name, parameters = OURS[method]
    return f"`{name}({', '.join(f'{key}={value!r}' for key, value in parameters.items())})`"


def predictions_of(method: str, cohort: Cohort, options: Any) -> Predictions:
    if method in OURS:
        name, parameters = OURS[method]
        return held_out(cohort, lambda: getattr(mpisurv, name)(**parameters))
    try:
        return learned(cohort, method, options.cache, options.environment)
    except Failed as failure:
        raise SystemExit(f"{title(method)} failed on {cohort.name}: {failure}") from failure


def chosen_cohorts(options: Any) -> list[Cohort]:
    readers: dict[str, Callable[[Path], Cohort]] = {"nhanes": cohorts.nhanes, "french": cohorts.french}
    chosen = []
    for name in options.data:
        if name not in readers:
            chosen.append(getattr(cohorts, name)())
        elif path := getattr(options, name):
            chosen.append(readers[name](path))
        else:
            print(f"{name} was not run. Give your copy of the table with --{name}.", file=sys.stderr)
    return chosen


def described(cohort: Cohort) -> str:
    size = f"{len(cohort.outcomes):,} rows, {cohort.outcomes.event.sum():,} events"
    return f"- {cohort.name}: {size}, {len(cohort.folds)} x {cohorts.FOLDS} folds, at {cohort.time:g} {cohort.unit}."


def on_linear_truth(results: Results) -> None:
    """What looking for curves costs where there are none. Half the columns are skewed, and half the rows censored."""
    columns = {"Rows": ",", "Columns": "d", "Concordance": ".4f", "With splines": ".4f", "Lost": ".4f", "SE": ".4f"}
    results.table("On linear truth", columns, f"Means of {REPLICATIONS} fits, each scored on {NEW_ROWS:,} new rows.")
    for rows, width in LINEAR_SIZES:
        found = np.empty((REPLICATIONS, 2))
        for seed, scores in enumerate(found):
            random = np.random.default_rng(seed)
            x = random.standard_normal((rows + NEW_ROWS, width))
            x[:, 1::2] = np.exp(x[:, 1::2] / 2)
            time = np.exp(x @ (1 / np.arange(1, width + 1)) + random.standard_normal(len(x)))
            limit = np.median(time) * np.exp(random.standard_normal(len(x)))
            y = pd.DataFrame({"time": np.minimum(time, limit), "event": time <= limit})
            with warnings.catch_warnings(action="ignore", category=mpisurv.FitWarning):
                for splines in (False, True):
                    model = mpisurv.ModelAveraging(splines=splines).fit(x[:rows], y[:rows])
                    scores[int(splines)] = model.score(x[rows:], y[rows:])
        lost = found[:, 0] - found[:, 1]
        results.add(rows, width, *found.mean(axis=0), lost.mean(), lost.std(ddof=1) / np.sqrt(REPLICATIONS))


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--data", nargs="+", choices=cohorts.NAMES, default=cohorts.NAMES)
    command.add_argument("--only", nargs="+", choices=METHODS, default=METHODS, help="The first is the reference.")
    command.add_argument("--nhanes", type=Path, metavar="CSV")
    command.add_argument("--french", type=Path, metavar="CSV")
    command.add_argument("--cache", type=Path, default=CACHE, metavar="DIR", help="For the learners' predictions.")
    command.add_argument("--environment", type=Path, default=ENVIRONMENT)
    options = command.parse_args(arguments)
    if not (chosen := chosen_cohorts(options)):
        raise SystemExit(1)
    warm_up()
    results = Results(options.out, "prediction")
    results.table("Held-out prediction", COLUMNS, "\n".join(map(described, chosen)))
    found = []
    for cohort in chosen:
        found.append({title(each): score(cohort, predictions_of(each, cohort, options)) for each in options.only})
        add_rows(results, cohort.name, found[-1])
    if len(found) > 1:
        add_rows(results, "Mean", {method: over_cohorts([each[method] for each in found]) for method in found[0]})
    if "splines" in options.only:
        on_linear_truth(results)


if __name__ == "__main__":
    main()
