# mypy: disable-error-code="import-not-found, import-untyped"
"""One Python peer's fit, run by `peers.py` in the peers' own environment: peer_fits.py NAME FOLDER|CSV.

Each function imports its package and puts the data in the form that it wants. Only the function that it returns is
timed. That gives the slopes, and their standard errors if the peer has them.
"""

import atexit
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Fit = Callable[[], tuple[Any, Any]]


class Data(NamedTuple):
    x: Any
    time: Any
    event: Any
    entry: Any
    folder: Path

    @classmethod
    def read(cls, folder: Path) -> "Data":
        if folder.suffix == ".csv":
            import pandas as pd

            table = pd.read_csv(folder)
            time, event = table.pop("time").to_numpy(), table.pop("event").to_numpy(bool)
            return cls(np.ascontiguousarray(table), time, event, None, folder)
        times, event = np.fromfile(folder / "time"), np.fromfile(folder / "event") == 1
        entry = np.fromfile(folder / "entry") if (folder / "entry").exists() else None
        return cls(np.fromfile(folder / "x").reshape(len(times), -1), times, event, entry, folder)

    def frame(self) -> Any:
        import pandas as pd

        frame = pd.DataFrame(self.x, columns=[f"x{j:04}" for j in range(self.x.shape[1])], copy=False)
        frame["time"], frame["event"] = self.time, self.event.astype(float)
        if self.entry is not None:
            frame["entry"] = self.entry
        return frame

    def events_first(self) -> Any:
        """Times on which scikit-survival's weights are mpisurv's: at a tie, the censored rows leave just after."""
        return np.where(self.event, self.time, np.nextafter(self.time, np.inf))


def ipcridge(data: Data) -> Fit:
    from sksurv.linear_model import IPCRidge
    from sksurv.util import Surv

    outcomes = Surv.from_arrays(data.event, data.events_first())
    return lambda: (IPCRidge(alpha=1e-9).fit(data.x, outcomes).coef_, None)


def sklearn(data: Data) -> Fit:
    """Each nested candidate, on the event rows alone, by Cholesky. It does not go on to weigh them."""
    from sklearn.linear_model import Ridge
    from sksurv.nonparametric import ipc_weights

    times = data.events_first()

    def fit() -> tuple[Any, None]:
        x, y, weight = data.x[data.event], np.log(times[data.event]), ipc_weights(data.event, times)[data.event]
        fits = [Ridge(1e-9, solver="cholesky").fit(x[:, :size], y, weight) for size in range(1, x.shape[1] + 1)]
        return fits[-1].coef_, None

    return fit


def coxstream(data: Data) -> Fit:
    from coxstream import CoxStream

    def fit() -> tuple[Any, Any]:
        model = CoxStream().fit(data.time, data.event, data.x)
        return model.coef_, model.standard_errors_

    return fit


def coxdev(data: Data) -> Fit:
    """It gives the deviance and its gradient, for SciPy's L-BFGS. The columns are standardised for free."""
    from coxdev import CoxDeviance
    from scipy.optimize import minimize

    x, scale = data.x, data.x.std(0)
    x -= x.mean(0)
    x /= scale

    def fit() -> tuple[Any, None]:
        deviance = CoxDeviance(event=data.time, status=data.event.astype(int), start=data.entry, tie_breaking="efron")
        events = data.event.sum()

        def objective(slopes: Any) -> tuple[float, Any]:
            found = deviance(x @ slopes)
            return found.deviance / events, found.gradient @ x / events

        return minimize(objective, np.zeros(len(scale)), jac=True, method="L-BFGS-B").x / scale, None

    return fit


def rust_cox(data: Data) -> Fit:
    """The bare fit, with no concordance or residuals."""
    from survival.regression import coxph_fit_raw

    status = data.event.astype(np.int32)

    def fit() -> tuple[Any, Any]:
        model = coxph_fit_raw(data.time, status, data.x, entry=data.entry, resid=False)
        return model.coefficients, np.sqrt(np.diag(model.var))

    return fit


def rust_aft(data: Data) -> Fit:
    from survival.regression import SurvregData, SurvregDistribution, survreg_fit

    rows = SurvregData(data.time, data.event.astype(np.int32), np.c_[np.ones(len(data.x)), data.x])

    def fit() -> tuple[Any, Any]:
        model, slopes = survreg_fit(rows, SurvregDistribution("lognormal")), slice(1, data.x.shape[1] + 1)
        return model.coefficients[slopes], np.sqrt(np.diag(model.variance_matrix))[slopes]

    return fit


def lifelines(data: Data) -> Fit:
    from lifelines import LogNormalAFTFitter

    frame = data.frame()
    columns, entry = list(frame.columns[: data.x.shape[1]]), None if data.entry is None else "entry"

    def fit() -> tuple[Any, Any]:
        model = LogNormalAFTFitter().fit(frame, "time", "event", entry_col=entry)
        return model.params_["mu_"][columns], model.standard_errors_["mu_"][columns]

    return fit


def spark(data: Data) -> Fit:
    """In local mode, on loopback. The rows are cached, and a short fit has warmed the JVM, before the clock starts."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import AFTSurvivalRegression
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.local.dir": str(data.folder),
        "spark.sql.warehouse.dir": str(data.folder / "warehouse"),
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    # The JVM ends when its input closes, and only a child that was waited for counts in the peak memory.
    atexit.register(session.sparkContext._gateway.proc.communicate)
    data.frame().to_parquet(data.folder / "rows.parquet")
    table = session.read.parquet(str(data.folder / "rows.parquet"))
    assembler = VectorAssembler(inputCols=table.columns[: data.x.shape[1]], outputCol="features")
    table = assembler.transform(table).select("features", "time", "event").cache()
    table.count()
    regression = AFTSurvivalRegression(labelCol="time", censorCol="event")
    regression.fit(table.limit(5000), {regression.maxIter: 3})
    return lambda: (regression.fit(table).coefficients.toArray(), None)


def lifelines_pbc(table: Path, covariates: list[str]) -> Fit:
    """As a user's script would be. Here it is the whole process that counts."""
    import pandas as pd
    from lifelines import CoxPHFitter

    def fit() -> tuple[Any, Any]:
        frame = pd.read_csv(table)[["time", "status", *covariates]].dropna()
        model = CoxPHFitter().fit(frame.assign(status=frame.status == 2), "time", "status")
        return model.params_, model.standard_errors_

    return fit


def main(name: str, source: str, *covariates: str) -> None:
    path = Path(source)
    fit = lifelines_pbc(path, list(covariates)) if covariates else globals()[name.replace("-", "_")](Data.read(path))
    began = time.perf_counter()
    slopes, errors = fit()
    seconds = {"total": time.perf_counter() - began}
    print(json.dumps({"seconds": seconds, "slopes": list(slopes), "errors": None if errors is None else list(errors)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
