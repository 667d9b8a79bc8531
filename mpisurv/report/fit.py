"""The report on a fitted regression: which text, files and figures each kind of fit gets."""

from functools import partial

from mpisurv.model.curves import HazardCurve
from mpisurv.model.effects import effects
from mpisurv.model.file import save_model
from mpisurv.model.fit import Fit
from mpisurv.report import fit_data, fit_figures, fit_text, forest, penalised, penalised_figures
from mpisurv.report.data import baselines
from mpisurv.report.effects import draw_effects, draw_interactions, effect_columns
from mpisurv.report.figures import Figures
from mpisurv.report.formats import write_csv
from mpisurv.report.layout import (
    NOTHING,
    Block,
    alert,
    bullets,
    line,
    lines,
    opening,
    signpost,
    warning_list,
)
from mpisurv.report.report import Files, Report
from mpisurv.report.residuals import draw_drifts, drift_columns, influence_block
from mpisurv.report.spread import spread_block

NOT_CONVERGED = alert(line("NOT CONVERGED. The numbers below are not estimates; see the warnings."))


def fit_report(fit: Fit, outcome: Block = NOTHING) -> Report:
    """`outcome` is anything to put before the coefficients."""
    model = fit.model
    if found := fit.penalised:
        outcome = penalised.held_out_block(fit, found)
        estimates = penalised.leading_block(fit, found)
        shown_terms = penalised.shown_terms(fit, found)
    else:
        estimates = fit_text.coefficient_table(fit)
        shown_terms = model.schema
    tests = fit_data.tests_of_terms(model)
    warnings = [*fit.remarks.warnings, *fit.sample.warnings]
    blocks = (
        opening(fit.title, fit.sample),
        NOTHING if model.converged else NOT_CONVERGED,
        outcome,
        signpost("Estimates"),
        estimates,
        lines(fit_text.how_to_read(fit), baselines(shown_terms), fit_text.design_block(model)),
        fit_text.term_tests_block(tests),
        fit_text.likelihood_block(fit),
        influence_block(fit.influential),
        spread_block(fit),
        fit_text.competitors_block(model),
        fit_text.weights_block(fit.average) if fit.average else NOTHING,
        bullets("Assumed", fit.remarks.assumptions),
        warning_list(warnings),
    )
    return Report(blocks, fit_data.fit_keys(fit, tests), warnings, *_files_and_figures(fit))


def _files_and_figures(fit: Fit) -> tuple[Files, Figures]:
    model = fit.model
    files: Files = {
        "model.h5": partial(save_model, model),
        "coefficients.csv": lambda path: write_csv(path, [fit_data.coefficient_columns(fit)]),
    }
    figures: Figures = {
        "coefficients.png": partial(forest.draw_coefficients, fit),
        "kaplan_meier.png": partial(fit_figures.draw_kaplan_meier, fit),
    }
    if found := fit.penalised:
        figures["coefficients.png"] = partial(penalised_figures.draw_leading, fit, found)
        files["path.csv"] = lambda path: write_csv(path, penalised.path_columns(fit, found))
        figures["path.png"] = partial(penalised_figures.draw_paths, fit, found)
        if found.folds:
            files["cross_validation.csv"] = lambda path: write_csv(path, [penalised.validation_columns(fit, found)])
            figures["cross_validation.png"] = partial(penalised_figures.draw_losses, fit, found)
    if fit.average:
        figures["weights.png"] = partial(fit_figures.draw_weights, model, fit.average)
    if isinstance(curve := model.curve, HazardCurve) and model.has_curves:
        files["baseline_hazard.csv"] = lambda path: write_csv(path, [fit_data.baseline_columns(model, curve)])
        figures["baseline_hazard.png"] = partial(fit_figures.draw_baseline, model, curve)
    if model.competitors:
        files["competing_events.csv"] = lambda path: write_csv(path, fit_data.competitor_columns(model))
    if drifts := fit.drifts:
        files["schoenfeld.csv"] = lambda path: write_csv(path, drift_columns(drifts))
        figures["schoenfeld.png"] = partial(draw_drifts, model, drifts)
    if shown := effects(model):
        files["effects.csv"] = lambda path: write_csv(path, effect_columns(model, shown))
    if curves := [effect for effect in shown if effect.modifier is None]:
        figures["effects.png"] = partial(draw_effects, model, curves)
    if interactions := [effect for effect in shown if effect.modifier is not None]:
        figures["interactions.png"] = partial(draw_interactions, model, interactions)
    return files, figures
