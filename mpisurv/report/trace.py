"""The report on a trace regression."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout
from mpisurv.design.schema import INTERCEPT
from mpisurv.model.model import Model
from mpisurv.report.cross_validation import draw_validation, unfolding_name, validation_columns
from mpisurv.report.figures import Figures
from mpisurv.report.fit import fit_report
from mpisurv.report.formats import ALIGNED, write_csv, write_nifti
from mpisurv.report.images import OTHER_SLICES, by, image_keys, slice_name, to_whole_volumes, voxel_sizes
from mpisurv.report.layout import NOTHING, Block, heading, lines, paragraph, sections, table
from mpisurv.report.maps import draw_matrix, draw_volume
from mpisurv.report.numbers import fixed, number
from mpisurv.report.peaks import peak_columns, peak_records, peaks_block
from mpisurv.report.report import Files, Report
from mpisurv.report.scores import interval
from mpisurv.trace.peaks import peaks
from mpisurv.trace.regression import TraceFit

MOST_VALUES = 8  # singular values, in the text
MOST_SITES = 30  # in the text


def trace_report(result: TraceFit) -> Report:
    model = result.fit.model
    layout = model.schema.image or ImageLayout(result.theta.shape)
    found = peaks(result.theta, result.fold_maps, layout) if layout.is_volume else []
    outcome = sections(
        _verdict(result, layout),
        _about_map(result, layout),
        peaks_block(found, len(result.fold_maps), result.verdict.images_help),
        _sites(model),
    )
    report = fit_report(result.fit, outcome)
    curves = validation_columns(result.searches)
    document = {**report.document, **image_keys(layout), **_keys(result), "cross_validation": curves}
    files = report.files | _map_files(result.theta, layout)
    files["cross_validation.csv"] = partial(write_csv, batches=[curves])
    figures: Figures = {}
    if layout.is_volume:
        document["peaks"] = peak_records(found)
        files["peaks.csv"] = partial(write_csv, batches=[peak_columns(found)])
        figures["peaks.png"] = partial(draw_volume, result, layout, found)
    else:
        values = _singular_values(result.theta)
        document |= {"rank": len(values), "singular_values": values, "theta": result.theta}
        figures["heat_map.png"] = partial(draw_matrix, result, layout, overlay=False)
        figures["heat_map_overlay.png"] = partial(draw_matrix, result, layout, overlay=True)
    figures["cross_validation.png"] = partial(draw_validation, result.searches, layout)
    figures |= report.figures
    if not model.schema.terms:
        del figures["coefficients.png"]
    return replace(report, document=document, files=files, figures=figures)


def _verdict(result: TraceFit, layout: ImageLayout) -> Block:
    verdict = result.verdict
    place = layout.slice_place()
    caveat = OTHER_SLICES
    if verdict.images_help:
        subject = f"{slice_name(place)} improves" if place else "the images improve"
        finding = f"{subject} the prediction of held-out subjects"
    else:
        subject = f"{slice_name(place)} adds" if place else "the images add"
        finding = f"{subject} nothing that held-out subjects confirm"
        caveat = f"{caveat} {to_whole_volumes()}"
    scores = {"Gehan's loss (lower is better)": verdict.loss, "Harrell's C": verdict.concordance}
    rows = (
        [name, fixed(with_images), fixed(without), fixed(gap.value, sign="+"), interval(gap, "+")]
        for name, (with_images, without, gap) in scores.items()
    )
    return sections(
        lines(heading(f"VERDICT: {finding}."), paragraph(caveat if place else ""), paragraph(result.wild)),
        table(["Held-out score", "With images", "Without", "Difference", "95% interval"], rows),
    )


def _about_map(result: TraceFit, layout: ImageLayout) -> Block:
    searches = result.searches
    how = "as given" if result.settings.strength else f"by {len(result.fold_maps)}-fold cross-validation"
    findings = _findings(result, layout)
    if len(searches) == 1:
        return paragraph(f"lambda is {number(searches[0].strength)}, {how}. {findings}")
    rows = ([unfolding_name(search, layout), number(search.strength), str(search.rank)] for search in searches)
    return lines(
        table(["Unfolded along", "lambda", "Rank"], rows),
        paragraph(f"The map is the mean of these three fits, with lambda {how}. {findings}"),
    )


def _findings(result: TraceFit, layout: ImageLayout) -> str:
    if not result.theta.any():
        return "The map is zero."
    verdict = result.verdict
    sentences = [_structure(result, layout)]
    if layout.is_volume and layout.affine:
        sentences.append(f"A voxel is {by(voxel_sizes(layout))} mm.")
    if not np.isnan(verdict.agreement):
        sentences.append(
            f"Two folds' maps correlate at {fixed(verdict.agreement, 2)}. "
            f"Folds share rows, so noise alone gives about {verdict.chance_agreement:.2f}, and often more."
        )
    return " ".join(filter(None, sentences))


def _structure(result: TraceFit, layout: ImageLayout) -> str:
    """What the penalty made of the map."""
    theta = result.theta
    cell = "voxel" if layout.is_volume else "pixel"
    if result.settings.penalty == "ridge":
        return f"Ridge keeps every {cell} that varies, and shrinks them all."
    if result.settings.penalty == "lasso":
        return f"The lasso keeps {np.count_nonzero(theta):,} of the map's {theta.size:,} {cell}s."
    if layout.is_volume:
        return ""
    values = _singular_values(theta)
    shown = [number(value, 3) for value in values[:MOST_VALUES]]
    if len(values) > MOST_VALUES:
        shown.append("...")
    return f"The map has rank {len(values)}, with singular values {', '.join(shown)}."


def _singular_values(theta: Floats) -> Floats:
    values = np.linalg.svd(theta, compute_uv=False)
    return values[values > 1e-7 * values[0]]


def _sites(model: Model) -> Block:
    if not model.sites:
        return NOTHING
    intercepts = _site_intercepts(model)
    rows = [[site, number(intercepts[site]), fixed(level, sign="+")] for site, level in model.sites.items()]
    rest = f"The JSON has all {len(rows):,}. " if len(rows) > MOST_SITES else ""
    return lines(
        heading("Each site's intercept"),
        table(["Site", "Intercept", "Less the mean"], rows[:MOST_SITES]),
        paragraph(f"{rest}The mean is the intercept below, and is used for a subject from any other site."),
    )


def _site_intercepts(model: Model) -> dict[str, float]:
    return {site: model.coefficients[INTERCEPT] + level for site, level in model.sites.items()}


def _keys(result: TraceFit) -> dict[str, Any]:
    verdict = result.verdict
    searches = result.searches
    keys = {
        **{name: getattr(result.settings, name) for name in ("penalty", "solver", "route")},
        "censoring": result.settings.treatment,
        "lambda": searches[0].strength,
        "images_help": verdict.images_help,
        "concordance": verdict.concordance.with_images,
        "concordance_without_images": verdict.concordance.without,
        "loss": verdict.loss.with_images,
        "loss_without_images": verdict.loss.without,
        "map_agreement": verdict.agreement,
    }
    if len(searches) > 1:
        keys["lambda"] = [search.strength for search in searches]
        keys["rank"] = [search.rank for search in searches]
    if intercepts := _site_intercepts(result.fit.model):
        keys["site_intercepts"] = intercepts
    return keys


def _map_files(theta: Floats, layout: ImageLayout) -> Files:
    """An HDF5 file can bring NIfTI images to a machine that has no nibabel, which must not cost the fit."""
    is_nifti = layout.affine is not None and find_spec("nibabel") is not None
    if layout.is_volume and is_nifti:
        return {"theta.nii.gz": partial(write_nifti, theta, layout.to_world(), layout.space)}
    if layout.is_volume:
        return {"theta.npy": partial(np.save, arr=theta)}
    files: Files = {"theta.csv": partial(np.savetxt, X=theta, delimiter=",", fmt="%.17g")}
    if is_nifti:
        # With no code for its space, a file would lose the slice's place in the volume.
        thin = np.expand_dims(theta, int(layout.preparation.axis or 0))
        files["theta.nii.gz"] = partial(write_nifti, thin, layout.to_world(), layout.space or ALIGNED)
    return files
