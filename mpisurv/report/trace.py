"""The report on a trace regression."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout
from mpisurv.report.figures import RED, Drawing, Figures, figure, log_scale
from mpisurv.report.fit import fit_report
from mpisurv.report.formats import write_csv
from mpisurv.report.layout import heading, paragraph, sections, table
from mpisurv.report.numbers import fixed, number
from mpisurv.report.report import Files, Report
from mpisurv.report.scores import interval
from mpisurv.trace.regression import TraceFit

ENDS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))


def trace_report(result: TraceFit) -> Report:
    verdict, theta, layout = result.verdict, result.theta, result.fit.model.schema.image
    values = np.linalg.svd(theta, compute_uv=False)
    values = values[values > 1e-7 * values[0]]
    strength = result.searches[0].strength
    scores = {"Gehan's loss (lower is better)": verdict.loss, "Harrell's C": verdict.concordance}
    rows = (
        [name, fixed(with_images), fixed(without), fixed(gap.value, sign="+"), interval(gap, "+")]
        for name, (with_images, without, gap) in scores.items()
    )
    how = "as given" if result.settings.strength else f"by {len(result.searches[0].losses)}-fold cross-validation"
    shown = ", ".join(number(value, 3) for value in values[:8]) + ", ..." * (len(values) > 8)
    about_map = (
        f"The map has rank {len(values)}, with singular values {shown}, and {np.count_nonzero(theta):,} of "
        f"its {theta.size:,} pixels are not zero. Two folds' maps correlate at {fixed(verdict.agreement, 2)}. "
        f"Folds share rows, so noise alone gives about {verdict.chance_agreement:.2f}, and often more."
        if theta.any()
        else "The map is zero."
    )
    outcome = sections(
        heading(
            "VERDICT: the images improve the prediction of held-out subjects."
            if verdict.images_help
            else "VERDICT: the images add nothing that held-out subjects confirm."
        ),
        table(["Held-out score", "With images", "Without", "Difference", "95% interval"], rows),
        paragraph(f"lambda is {number(strength)}, {how}. {about_map}"),
    )
    report = fit_report(result.fit, outcome)
    curve = {
        "lambda": result.searches[0].penalties,
        "loss": result.searches[0].losses.mean(axis=0),
        "standard_error": _paired_errors(result),
    }
    document = {
        **report.document,
        **{name: getattr(result.settings, name) for name in ("penalty", "solver", "route")},
        "censoring": result.settings.treatment,
        "lambda": strength,
        "rank": len(values),
        "singular_values": values,
        "images_help": verdict.images_help,
        "concordance": verdict.concordance[0],
        "concordance_without_images": verdict.concordance[1],
        "loss": verdict.loss[0],
        "loss_without_images": verdict.loss[1],
        "map_agreement": verdict.agreement,
        "cross_validation": curve,
        "theta": theta,
    }
    files: Files = {
        "theta.csv": partial(np.savetxt, X=theta, delimiter=",", fmt="%.17g"),
        "cross_validation.csv": partial(write_csv, batches=[curve]),
    }
    if layout and layout.affine:
        files["theta.nii.gz"] = partial(_write_nifti, theta, layout)
    figures: Figures = {
        "heat_map.png": partial(_draw_map, result, False),
        "heat_map_overlay.png": partial(_draw_map, result, True),
        "cross_validation.png": partial(_draw_validation, result),
        **report.figures,
    }
    if not result.fit.model.schema.terms:
        del figures["coefficients.png"]
    return replace(report, document=document, files=report.files | files, figures=figures)


def _paired_errors(result: TraceFit) -> Floats:
    """Of each penalty's loss less the chosen one's, over the folds."""
    return np.std(
        result.searches[0].losses - result.searches[0].losses[:, [result.searches[0].chosen]], axis=0, ddof=1
    ) / np.sqrt(len(result.searches[0].losses))


def _draw_validation(result: TraceFit) -> Drawing:
    losses, penalties = result.searches[0].losses.mean(axis=0), result.searches[0].penalties
    caption = "A larger lambda gives a simpler map. The images help where the curve lies below the dashed line."
    with figure("Cross-validation", caption) as (drawing, axes):
        axes.errorbar(
            penalties[1:],
            losses[1:],
            _paired_errors(result)[1:],
            fmt="o-",
            markersize=4,
            label="With images, and the error of its gap to the chosen",
        )
        axes.axhline(losses[0], color=RED, linestyle="--", label="Without images")
        if result.searches[0].chosen:
            axes.axvline(penalties[result.searches[0].chosen], color="black", linewidth=0.8, label="Chosen")
        log_scale(axes, "x")
        axes.set(xlabel="lambda", ylabel="Held-out Gehan loss (lower is better)")
        drawing.legend(loc="outside lower center", ncols=3)
    return drawing


def _draw_map(result: TraceFit, overlay: bool) -> Drawing:
    layout = result.fit.model.schema.image
    (theta, background), view, labels = _oriented(np.array([result.theta, result.mean_image]), layout)
    limit = np.abs(theta).max() or 1.0
    title = "Effect of each pixel on log time" + ", over the mean image" * overlay
    caution = "" if result.verdict.images_help else "\nNot confirmed by held-out subjects: do not interpret"
    shape = theta.shape[0] / theta.shape[1] * view.pop("aspect")
    with figure(
        title + caution + "\nNOT CONVERGED" * (not result.fit.model.converged),
        "A brighter pixel goes with a sooner event where the map is red, and a later one where it is blue.",
        height=1.6 + 5 * min(max(shape, 0.35), 1.2),
    ) as (drawing, axes):
        axes.grid(visible=False)
        axes.set_box_aspect(min(max(shape, 0.1), 10))
        if overlay:
            axes.imshow(background, cmap="gray", aspect="auto", **view)
        opacity = np.minimum(1.5 * np.abs(theta) / limit, 0.9) if overlay else None
        image = axes.imshow(
            theta, cmap="RdBu", vmin=-limit, vmax=limit, alpha=opacity, aspect="auto", interpolation="nearest", **view
        )
        drawing.colorbar(image, label="Red: brighter means sooner. Blue: later.", shrink=0.9)
        axes.set(xlabel=labels[0], ylabel=labels[1])
    return drawing


def _oriented(matrices: Floats, layout: ImageLayout | None) -> tuple[Floats, dict[str, Any], list[str]]:
    """The matrices as they should be drawn, their placing, and the axes' labels. NIfTI is drawn in millimetres."""
    if layout is None or layout.affine is None:
        return matrices, {"aspect": 1.0}, ["Column", "Row"]
    affine = layout.to_world()
    steps = np.delete(affine[:3, :3], int(layout.preparation.axis or 0), axis=1).T  # of a row, and of a column
    worlds = np.argmax(np.abs(steps), axis=1)
    if worlds[0] < worlds[1]:  # the higher of the world's axes goes up the page
        matrices, steps, worlds = matrices.transpose(0, 2, 1), steps[::-1], worlds[::-1]
    extent: list[float] = []
    for axis in (1, 0):
        step, size = steps[axis, worlds[axis]], matrices.shape[axis + 1]
        extent += sorted(affine[worlds[axis], 3] + step * np.array([-0.5, size - 0.5]))
        matrices = np.flip(matrices, axis + 1) if step < 0 else matrices
    labels = [f"{'xyz'[world]} in mm, from {ENDS[world][0]} to {ENDS[world][1]}" for world in worlds[::-1]]
    return (
        matrices,
        {"origin": "lower", "extent": extent, "aspect": abs(steps[0, worlds[0]] / steps[1, worlds[1]])},
        labels,
    )


def _write_nifti(theta: Floats, layout: ImageLayout, path: Path) -> None:
    import nibabel

    affine = layout.to_world()
    image: Any = nibabel.Nifti1Image(
        np.expand_dims(theta, int(layout.preparation.axis or 0)).astype(np.float32), affine
    )
    image.set_sform(affine, layout.space or "aligned")
    image.set_qform(affine, layout.space or "aligned")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)
