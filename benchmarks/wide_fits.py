# mypy: disable-error-code="import-not-found, import-untyped"
"""One package's lasso path for Cox's model, run by `wide.py`: wide_fits.py PACKAGE FOLDER FOLDS.

Each function imports its package and puts the data in the form that it wants. Only the function that it returns is
timed. That fits all rows and each fold at every penalty, and gives the slopes of all rows: (penalties, columns).
"""

import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

Fit = Callable[[], Any]


def mpisurv(x: Any, times: Any, event: Any, penalties: Any, folds: int) -> Fit:
    """From the rows as they are given, and with none of the early stops that a user's fit makes."""
    from mpisurv.cox.penalised import loss_for
    from mpisurv.data.blocks import Blocks
    from mpisurv.design.outcomes import Outcomes
    from mpisurv.penalised.columns import Standardiser
    from mpisurv.penalised.routes import Held
    from mpisurv.penalised.terms import Terms
    from mpisurv.penalised.validation import Walker
    from mpisurv.settings import CoxSettings

    def fit() -> Any:
        blocks = Blocks.from_arrays(x, Outcomes(times, event > 0))
        standardiser = Standardiser.of(blocks)
        membership = np.arange(len(x)) % max(folds, 1)
        held = Held.of(blocks, standardiser, membership, folds, "auto", loss_for(blocks.schema, CoxSettings()))
        walker = Walker(held, held.objective, Terms(np.ones(x.shape[1], np.int64), np.ones(x.shape[1]), 1.0))
        stretches = walker.along(np.append(np.inf, penalties))
        return standardiser.in_own_units(np.vstack([stretch.slopes for stretch in stretches]))[1:]

    return fit


def adelie(x: Any, times: Any, event: Any, penalties: Any, folds: int) -> Fit:
    import adelie

    x = np.asfortranarray(x)

    def fit() -> Any:
        model = adelie.glm.cox(np.zeros(len(x)), times, event)
        quietly = {"early_exit": False, "progress_bar": False}
        if folds:
            grid = {"min_ratio": penalties[-1] / penalties[0], "lmda_path_size": len(penalties)}
            adelie.cv_grpnet(x, model, n_folds=folds, seed=1, **grid, **quietly)
        return adelie.grpnet(x, model, lmda_path=penalties, **quietly).betas.toarray()

    return fit


def scikit_survival(x: Any, times: Any, event: Any, penalties: Any, folds: int) -> Fit:
    """It has no folds of its own."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    outcomes = Surv.from_arrays(event > 0, times)
    return lambda: CoxnetSurvivalAnalysis(alphas=penalties, l1_ratio=1.0).fit(x, outcomes).coef_.T


def main(package: str, source: str, folds: str) -> None:
    folder = Path(source)
    x, times, event, penalties = (np.fromfile(folder / name) for name in ("x", "time", "event", "penalties"))
    fit = globals()[package.replace("-", "_")](x.reshape(len(times), -1), times, event, penalties, int(folds))
    began = time.perf_counter()
    slopes = fit()
    seconds = {"total": time.perf_counter() - began}
    np.asarray(slopes, float).tofile(folder / "slopes")
    print(json.dumps({"seconds": seconds, "version": version(package)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
