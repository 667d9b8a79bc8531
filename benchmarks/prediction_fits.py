# mypy: disable-error-code="import-not-found, import-untyped"
"""One learner's held-out predictions, run by `prediction.py` in the peers' environment: prediction_fits.py NAME IN OUT.

A learner takes the training rows, the held-out covariates and a time. It gives each held-out row's risk and its
probability of surviving past that time. Whatever it tunes, it tunes on the training rows.
"""

import json
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np


class Rows(NamedTuple):
    x: Any
    time: Any
    event: Any


BOOSTING: dict[str, Any] = {
    "depths": (1, 2, 4),
    "most_rounds": 3000,
    "patience": 30,
    "validation_events": 500,  # further splits, up to five, are used until they hold this many
    "fixed": {"objective": "survival:cox", "eta": 0.05, "subsample": 0.8, "colsample_bynode": 0.5, "seed": 1},
}
FOREST: dict[str, Any] = {
    "trees": 200,
    "share": 0.5,  # of the rows, drawn for each tree
    "most_rows": 20_000,
    "most_times": 30,
    "leaf": 0.5,  # the least rows in a leaf, as a multiple of the square root of a tree's events
    "features": 0.5,
}


def boosting(training: Rows, new: Any, time: float) -> tuple[Any, Any]:
    """Validation splits choose the depth and stop the rounds. The model is then refitted to all the training rows."""
    import xgboost
    from sklearn.model_selection import StratifiedKFold

    rows = xgboost.DMatrix(training.x, np.where(training.event, training.time, -training.time))
    splits = list(StratifiedKFold(5, shuffle=True, random_state=1).split(training.x, training.event))
    needed = int(np.ceil(len(splits) * BOOSTING["validation_events"] / training.event.sum()))

    def settings(depth: int) -> dict[str, Any]:
        return BOOSTING["fixed"] | {"max_depth": depth}

    def validated(depth: int) -> Any:
        """The loss after each round, up to the best."""
        stopping = {"folds": splits[:needed], "early_stopping_rounds": BOOSTING["patience"]}
        return xgboost.cv(settings(depth), rows, BOOSTING["most_rounds"], **stopping)["test-cox-nloglik-mean"]

    losses = {depth: validated(depth) for depth in BOOSTING["depths"]}
    depth = min(losses, key=lambda each: losses[each].min())
    model = xgboost.train(settings(depth), rows, len(losses[depth]))
    hazard = breslow(training, model.predict(rows).astype(float), time)
    ratios = model.predict(xgboost.DMatrix(new)).astype(float)
    return ratios, np.exp(-hazard * ratios)


def breslow(rows: Rows, ratios: Any, time: float) -> float:
    """The cumulative baseline hazard at `time`, given each row's hazard ratio.

    Tied events leave by Efron's rule, as in mpisurv. Without that, times in whole days would overstate survival.
    """
    times, index = np.unique(rows.time, return_inverse=True)
    at_risk = np.cumsum(np.bincount(index, ratios)[::-1])[::-1]
    events, failing = np.bincount(index, rows.event), np.bincount(index, ratios * rows.event)
    at = np.sort(index[rows.event])
    gone = (np.arange(len(at)) - np.searchsorted(at, at)) / events[at]
    return float(np.sum(1 / (at_risk[at] - gone * failing[at]), where=times[at] <= time))


def forest(training: Rows, new: Any, time: float) -> tuple[Any, Any]:
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    sample = min(round(FOREST["share"] * len(training.x)), FOREST["most_rows"])
    events = sample * training.event.mean()
    model = RandomSurvivalForest(
        n_estimators=FOREST["trees"],
        min_samples_leaf=round(FOREST["leaf"] * events**0.5),
        max_features=FOREST["features"],
        max_samples=sample,
        random_state=1,
    )
    model.fit(training.x, Surv.from_arrays(training.event, coarsened(training, time)))
    curves = model.predict_survival_function(new, return_array=True)
    return model.predict(new), curves[:, np.searchsorted(model.unique_times_, time, "right") - 1]


def coarsened(rows: Rows, time: float) -> Any:
    """The times, on quantiles of the events' and `time` itself. A forest's work and memory grow with their number.

    Events move up, so that none crosses `time`. Censorings move to the nearest, which on average keeps them at risk
    for as long.
    """
    shares = np.linspace(0, 1, FOREST["most_times"])
    grid = np.unique([0, time, *np.quantile(rows.time[rows.event], shares[1:])])
    middles = (grid[1:] + grid[:-1]) / 2
    return grid[np.where(rows.event, np.searchsorted(grid, rows.time), np.searchsorted(middles, rows.time))]


class Learner(NamedTuple):
    title: str
    needs: str  # pip's arguments
    settings: dict[str, Any]  # these and `needs` key the cache, so empty it after changing the code
    predict: Callable[[Rows, Any, float], tuple[Any, Any]]


LEARNERS = {
    "xgboost": Learner("XGBoost", "xgboost-cpu==3.2.0 scikit-learn==1.9.1 pandas", BOOSTING, boosting),
    "forest": Learner("Random survival forest", "scikit-survival==0.28.0", FOREST, forest),
}


def main(name: str, source: str, target: str) -> None:
    given = np.load(source)
    rows, folds, time = Rows(given["x"], given["time"], given["event"]), given["folds"], float(given["at"])
    risk, survival, seconds = np.empty(folds.shape), np.empty(folds.shape), []
    for repeat, membership in enumerate(folds):
        for fold in np.unique(membership):
            held = membership == fold
            training, began = Rows(*(column[~held] for column in rows)), perf_counter()
            risk[repeat, held], survival[repeat, held] = LEARNERS[name].predict(training, rows.x[held], time)
            seconds.append(perf_counter() - began)
    np.savez(target, risk=risk, survival=survival, seconds=seconds)
    print(json.dumps({"seconds": {"total": sum(seconds)}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
