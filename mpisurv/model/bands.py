"""95% intervals for predicted survival, by the delta method. Each holds at one time, and not for the whole curve."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.error_laws import LAWS, log_likelihood
from mpisurv.model.curve_errors import HazardErrors, ParametricErrors
from mpisurv.model.curves import HazardCurve, ParametricCurve, Predictor
from mpisurv.model.fit import Z95
from mpisurv.model.model import Model


def why_no_band(model: Model, conditional: bool) -> str | None:
    """A sentence, or None if there is one."""
    if model.schema.causes:
        reason = "absolute risks under competing events"
    elif model.largest is not None:
        reason = "averaged models"
    elif model.method not in ("cox", "aft"):
        reason = f"{model.method} models"
    elif model.schema.options.survey_strata:
        reason = "the curves of a survey"
    elif model.bands is None:
        reason = "penalised fits, matched sets with robust errors, very many strata and columns, or a file with none"
    elif conditional and model.bands.is_robust:
        reason = "survival from a given time, when the errors are robust"
    else:
        return None
    return f"There are no intervals for {reason}."


def survival_band(
    model: Model, x: Floats, predictor: Predictor, times: Sequence[float] | Floats, given: Floats | None
) -> tuple[Floats, Floats] | None:
    """The lower and upper limits, (rows, times), from a tile of x and any time that each row has reached."""
    if why_no_band(model, given is not None):
        return None
    centred = x - model.centre
    is_stepped = isinstance(model.curve, HazardCurve)
    since = np.full(len(x), -1.0 if is_stepped else 0.0) if given is None else given  # a step may be at zero
    limits = np.empty((2, len(x), len(times)))
    by_time = _hazard_limits if is_stepped else _parametric_limits
    with np.errstate(all="ignore"):  # a curve that has not begun to fall is put right below
        for at, (hazard, lower, upper) in enumerate(by_time(model, centred, predictor, times, since)):
            limits[:, :, at] = np.where((times[at] > since) & (hazard != 0), [lower, upper], 1)
    return limits[0], limits[1]


def _hazard_limits(
    model: Model, centred: Floats, predictor: Predictor, times: Sequence[float] | Floats, since: Floats
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """The cumulative hazard L, and exp(-L -+ z se(L)) up to 1, as in R's `survfit`.

    From a given time on, H, H^2 x variance and H x means are each their increase since then. So with r = H(s) / H(t),

        means = (means(t) - r means(s)) / (1 - r),    variance = (variance(t) - r^2 variance(s)) / (1 - r)^2
    """
    curve = model.curve
    errors = model.bands
    assert isinstance(curve, HazardCurve)
    assert isinstance(errors, HazardErrors)
    _, covariance = model.slope_estimates()
    # Step -1, which is before the first, finds the values that are appended.
    log_heights = np.append(curve.log_hazard, -np.inf)
    variances = np.append(errors.variance, 0)
    start = curve.steps_reached(predictor.strata, since)
    means_at_start = _at_steps(errors.means, start, curve, errors)
    for time in times:
        end = curve.steps_reached(predictor.strata, np.maximum(since, time))
        past = np.nan_to_num(np.exp(log_heights[start] - log_heights[end]))  # r
        hazard = (1 - past) * np.exp(log_heights[end] + predictor.linear - curve.reference)

        means = (_at_steps(errors.means, end, curve, errors) - past[:, None] * means_at_start) / (1 - past[:, None])
        gaps = centred - means
        of_baseline = (variances[end] - past**2 * variances[start]) / (1 - past) ** 2
        variance = of_baseline + np.vecdot(gaps @ covariance, gaps)
        if errors.links is not None:
            variance += 2 * np.vecdot(gaps, _at_steps(errors.links, end, curve, errors))
        reach = Z95 * np.sqrt(np.maximum(variance, 0))
        yield hazard, np.exp(-hazard * (1 + reach)), np.exp(-hazard * np.maximum(1 - reach, 0))


def _at_steps(values: Floats, steps: Ints, curve: HazardCurve, errors: HazardErrors) -> Floats:
    """(rows, p), from those at the knots. Each stratum's first and last steps are knots. Step -1 may give anything."""
    distinct, places = np.unique(np.maximum(steps, 0), return_inverse=True)
    above = np.searchsorted(errors.knots, distinct)
    below = np.where(errors.knots[above] == distinct, above, above - 1)
    lower = curve.log_hazard[errors.knots[below]]
    upper = curve.log_hazard[errors.knots[above]]
    share = np.divide(curve.log_hazard[distinct] - lower, upper - lower, where=upper > lower, out=np.zeros(len(lower)))
    return (values[below] + share[:, None] * (values[above] - values[below]))[places]


def _parametric_limits(
    model: Model, centred: Floats, predictor: Predictor, times: Sequence[float] | Floats, since: Floats
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """z = (log t - linear predictor) / scale has the gradient -(1 / scale, z) in those two, and its interval is mapped.

    From a given time s on, the cumulative hazard is L = G(z_t) - G(z_s), and the interval is that of log L.
    """
    curve = model.curve
    errors = model.bands
    assert isinstance(curve, ParametricCurve)
    assert isinstance(errors, ParametricErrors)
    _, covariance = model.slope_estimates()
    of_linear, with_scale = errors.of_linear_predictor(centred, covariance)

    def error(by_linear: Floats | float, by_log_scale: Floats) -> Floats:
        """The standard error of a quantity with these two derivatives."""
        variance = by_linear**2 * of_linear + 2 * by_linear * by_log_scale * with_scale
        return np.sqrt(np.maximum(variance + by_log_scale**2 * errors.log_scale_variance, 0))

    def law(z: Floats) -> tuple[Floats, Floats]:
        """G = -log S, and its derivative."""
        value, slope, curvature = np.empty((3, len(z)))
        log_likelihood(LAWS[curve.distribution], z, np.zeros(len(z), bool), value, slope, curvature)
        return -value, -slope

    start = (np.log(since) - predictor.linear) / curve.scale
    behind, rate_at_start = law(start)
    for time in times:
        z = (np.log(time) - predictor.linear) / curve.scale
        reach = Z95 * error(1 / curve.scale, z)
        total, rate = law(z)
        hazard = total - behind
        hazard_error = error((rate - rate_at_start) / curve.scale, rate * z - rate_at_start * start)
        factor = np.exp(Z95 * hazard_error / hazard)
        lower = np.where(since > 0, hazard * factor, law(z + reach)[0])
        upper = np.where(since > 0, hazard / factor, law(z - reach)[0])
        yield hazard, np.exp(-lower), np.exp(-upper)
