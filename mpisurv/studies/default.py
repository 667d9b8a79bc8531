"""The default method where such methods go wrong: in simulations here, and on real data in default_cohorts.py."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.folds import seeded_folds
from mpisurv.design.outcomes import Outcomes
from mpisurv.methods import named
from mpisurv.metrics.comparison import compare
from mpisurv.model.fit import Z95
from mpisurv.model.model import Model
from mpisurv.rivals import rivals
from mpisurv.studies import default_cohorts, default_sampling
from mpisurv.studies.charts import draw_lines
from mpisurv.studies.study import Record, StudyFindings, StudyPlan, StudyTable, grouped, summarised

TRUTHS = ("null", "sparse", "decaying", "dense")
CENSORING = (0.3, 0.6, 0.85)
SIZES = ((300, 8, 0.0), (600, 15, 0.5), (2000, 30, 0.8))  # rows, columns, and the correlation of neighbouring ones
CURVE_TIMES = np.exp([-1.5, -0.75, 0.0, 0.75])


class SpreadCase(NamedTuple):
    """log T = x1 + exp(first x1 + second x2) error, so x2 has no slope."""

    name: str
    first: float
    second: float
    censored: float
    gumbel: bool = False


SPREADS = (
    SpreadCase("exp(x1 / 2)", 0.5, 0, 0.5),
    SpreadCase("exp(x2 / 2)", 0, 0.5, 0.5),
    SpreadCase("exp(x1 / 4), Gumbel", 0.25, 0, 0.9, gumbel=True),
    SpreadCase("constant", 0, 0, 0.5),
    SpreadCase("constant, Gumbel", 0, 0, 0.9, gumbel=True),
)


def run(plan: StudyPlan, nhanes: Path | None = None, french: Path | None = None) -> StudyFindings:
    losses = _loss_ratios(plan.replicate("averaging", 200, partial(_averaging, SIZES[: 1 if plan.quick else None])))
    ratios = np.array([line["loss ratio"] for line in losses] or [np.nan])
    heavy_null = [line["loss ratio"] for line in losses if (line["truth"], line["censored"]) == ("null", 0.85)]
    overall = {"geometric mean": np.exp(np.log(ratios).mean()), "worst": ratios.max()}
    overall["worst null at 85% censored"] = max(heavy_null, default=np.nan)

    means = {name: (np.mean, name) for name in ("varies", "x1", "x2", "coverage", "curve error")}
    spreads = summarised(plan.replicate("spread", 400, _spreads), ("spread", "censored", "method"), **means)
    noise = summarised(plan.replicate("noise", 400, _noise), ("rows",), **{"a rival is better": (np.mean, "better")})
    tables = [
        StudyTable("averaging", "Loss over the largest model's; and Mallows' variance over the true one", losses),
        StudyTable("loss", f"The loss ratio in all {len(losses)} designs", [overall]),
        StudyTable("spread", "Slopes of 1 and 0 when the spread varies, with 2,000 rows", spreads),
        StudyTable("noise", "How often `compare` finds a better concordance, on covariates of pure noise", noise),
        StudyTable(
            "entry",
            "Late entry: a slope of 1, and the curves",
            late_entry_lines(plan.replicate("entry", 400, late_entry)),
        ),
        StudyTable(
            "sampling",
            "Weights, clusters and surveys: a slope of 1, and the coverage of 95% intervals",
            default_sampling.sampled_lines(plan.replicate("sampling", 400, default_sampling.sampled)),
        ),
        *default_cohorts.tables(plan, nhanes, french),
    ]
    title = "Loss over the largest model's"
    drawn = partial(
        draw_lines, lines=losses, title=title, x="censored", y="loss ratio", series="truth", panels=["rows"]
    )
    return StudyFindings("The default method, where it could go wrong", tables, {"losses": drawn})


def _censored(log_time: Floats, share: float, random: np.random.Generator) -> Outcomes:
    """At normal log times, placed so that this share are censored."""
    limit = random.normal(0, 1.5, len(log_time))
    limit += np.quantile(log_time - limit, 1 - share)
    return Outcomes(np.exp(np.minimum(log_time, limit)), log_time <= limit)


def _model(method: str, x: Floats, outcomes: Outcomes) -> Model:
    return named(method).model(Blocks.from_arrays(x, outcomes))[0]


def _covers(model: Model, slope: float) -> bool:
    slopes, covariance = model.slope_estimates()
    return bool(abs(slopes[0] - slope) < Z95 * np.sqrt(covariance[0, 0]))


def _survival(model: Model, x: Floats) -> Floats:
    """(times, rows)"""
    predictor = model.predictor(Blocks.from_arrays(x, Outcomes.unknown(len(x))))
    return np.array([model.curve.survival(predictor, time) for time in CURVE_TIMES])


def _averaging(sizes: tuple[tuple[int, int, float], ...], random: np.random.Generator) -> Iterator[Record]:
    for (rows, width, correlation), truth, censored in product(sizes, TRUTHS, CENSORING):
        places = np.arange(width)
        shape = {"null": 0 * places, "sparse": places < 2, "decaying": 1 / (1 + places) ** 1.5, "dense": 1 + 0 * places}
        gram = correlation ** np.abs(places[:, None] - places)
        slopes = shape[truth] / np.sqrt(2 * max(shape[truth] @ gram @ shape[truth], 1))  # a third of the variance
        x = random.standard_normal((rows, width)) @ np.linalg.cholesky(gram).T
        model = _model("bj", x, _censored(x @ slopes + random.standard_normal(rows), censored, random))
        largest, covariance = model.slope_estimates()
        yield {
            "rows": rows,
            "truth": truth,
            "censored": censored,
            "averaged": (model.slopes - slopes) @ gram @ (model.slopes - slopes),
            "largest": (largest - slopes) @ gram @ (largest - slopes),
            "expected": np.sum(gram * covariance),
        }


def _loss_ratios(found: list[Record]) -> list[Record]:
    keys = ("rows", "truth", "censored")
    means = summarised(found, keys, **{name: (np.nanmean, name) for name in ("averaged", "largest", "expected")})
    return [
        {key: line[key] for key in keys}
        | {"loss ratio": line["averaged"] / line["largest"], "variance ratio": line["expected"] / line["largest"]}
        for line in means
    ]


def _spreads(random: np.random.Generator) -> Iterator[Record]:
    for case in SPREADS:
        x = random.standard_normal((2000, 2))
        spread = np.exp(x @ [case.first, case.second])
        errors = np.euler_gamma - random.gumbel(size=2000) if case.gumbel else random.standard_normal(2000)
        outcomes = _censored(x[:, 0] + spread * errors, case.censored, random)
        standardised = (np.log(CURVE_TIMES)[:, None] - x[:, 0]) / spread
        survival = np.exp(-np.exp(standardised.clip(max=50) - np.euler_gamma)) if case.gumbel else ndtr(-standardised)
        for method in ("bj", "bj:constant"):
            model = _model(method, x, outcomes)
            first, second = model.slope_estimates()[0]
            yield {
                "spread": case.name,
                "censored": case.censored,
                "method": method,
                "varies": model.spread is not None,
                "x1": first,
                "x2": second,
                "coverage": _covers(model, 1),
                "curve error": np.abs(_survival(model, x) - survival).mean(),
            }


def _noise(random: np.random.Generator) -> Iterator[Record]:
    rows = Blocks.from_arrays(random.standard_normal((500, 5)), _censored(random.standard_normal(500), 0.4, random))
    trainers = {name: fitter.model for name, fitter in rivals({}, rows).items()}
    standings = compare(rows, trainers, seeded_folds(rows, 5, 1), {}).standings.values()
    yield {"rows": 500, "better": any(each.verdict("concordance") == "better" for each in standings)}


def late_entry(random: np.random.Generator, sizes: tuple[int, ...] = (300, 2000)) -> Iterator[Record]:
    """Rows that end before they would enter are never seen. One in ten enters at zero."""
    for rows, mean_entry in product(sizes, (0.5, 2.0)):
        x = random.standard_normal((10 * rows, 1))
        time = np.exp(x[:, 0] + random.standard_normal(len(x)))
        entry = random.exponential(mean_entry, len(x)) * (random.random(len(x)) > 0.1)
        limit = entry + random.exponential(4, len(x))
        seen = np.flatnonzero(entry < time)[:rows]
        model = _model("bj", x[seen], Outcomes(np.minimum(time, limit), time <= limit, entry)[seen])
        probes = np.array([[-1.0], [0.0], [1.0]])
        gaps = _survival(model, probes) - ndtr(probes.T - np.log(CURVE_TIMES)[:, None])
        yield {
            "rows": rows,
            "mean entry": mean_entry,
            "slope": model.slope_estimates()[0][0],
            "coverage": _covers(model, 1),
            "gaps": gaps.ravel().tolist(),
        }


def late_entry_lines(found: list[Record]) -> list[Record]:
    keys = ("rows", "mean entry")
    lines = summarised(found, keys, slope=(np.mean, "slope"), coverage=(np.mean, "coverage"))
    for line, group in zip(lines, grouped(found, *keys).values(), strict=True):
        line["worst curve bias"] = float(np.abs(np.mean([record["gaps"] for record in group], axis=0)).max())
    return lines
