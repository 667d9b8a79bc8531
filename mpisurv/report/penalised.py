"""What a penalised fit found, in a report that stays short however many columns there are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpisurv.design.schema import Schema
from mpisurv.errors import counted, listed
from mpisurv.model.fit import Fit
from mpisurv.model.penalised import Penalised, PenaltyPath
from mpisurv.report.formats import Columns
from mpisurv.report.layout import NOTHING, Block, heading, lines, paragraph, sections, table
from mpisurv.report.leading import is_adjuster, leading, path_title
from mpisurv.report.numbers import fixed, number, ratio
from mpisurv.wording import command, option

MOST_LEADING = 15
MOST_ADJUSTERS = 60  # columns, in the text
MOST_OF_RIDGE = 1000  # columns in path.csv, since ridge leaves none at zero
USUAL_CHANCE = 3.0  # in pure noise, the stack's `_gain` is below this about nine times in ten,
GREATEST_CHANCE = 10.0  # and was below this every time
NO_ERRORS = (
    "There are no standard errors, intervals or p-values: the penalty pulls the coefficients towards zero, and the "
    "same rows chose which to show, so the usual ones would be wrong. A column may stand in for others that go with it."
)


def held_out_block(fit: Fit, found: Penalised) -> Block:
    if found.loss is None:
        return paragraph(
            f"lambda is {number(found.paths[0].penalties[-1])}, as given, so no rows were held out. "
            f"To learn how well it predicts, use {command('compare')}."
        )
    return sections(
        heading(_verdict(fit, found)),
        _fits_table(fit, found),
        paragraph(" ".join(filter(None, _about_scores(fit, found)))),
    )


def leading_block(fit: Fit, found: Penalised) -> Block:
    """The adjusters, and the strongest of the other columns."""
    is_free = is_adjuster(fit, found)
    adjusters = np.flatnonzero(is_free)
    shown = leading(fit.model.slopes, fit, found, MOST_LEADING)
    used = np.count_nonzero(fit.model.slopes[~is_free])
    count = f"Not zero: {used:,} of {counted(len(is_free) - len(adjusters), 'penalised column')}."
    title = "Adjusters, which have no penalty"
    if len(adjusters) > MOST_ADJUSTERS:
        title += f": the first {MOST_ADJUSTERS} of {len(adjusters):,} columns"
    if used > len(shown):
        count += " coefficients.csv has them all."
    return sections(
        _columns_table(title, adjusters[:MOST_ADJUSTERS].tolist(), fit),
        _columns_table("Leading columns, by the effect of one standard deviation (SD)", shown.tolist(), fit),
        paragraph(f"{count} {_about_best_lasso(fit, found)}".strip()),
        paragraph(NO_ERRORS),
    )


def shown_terms(fit: Fit, found: Penalised) -> Schema:
    """The schema of the adjusters, and of the terms that have a leading column."""
    schema = fit.model.schema
    leaders = np.array(schema.column_terms)[leading(fit.model.slopes, fit, found, MOST_LEADING)]
    return schema.keeping([*found.adjusters, *(schema.terms[at].name for at in np.unique(leaders))])


def penalised_keys(fit: Fit, found: Penalised) -> dict[str, Any]:
    keys = {
        "penalty": found.penalty,
        "alpha": found.paths[0].alpha,
        "lambda": found.strength,
        "adjusters": found.adjusters,
        "selected": found.selected(fit.model.schema),
        "non_zero": np.count_nonzero(fit.model.slopes[~is_adjuster(fit, found)]),
    }
    if found.loss is None:
        return keys
    return keys | {
        "held_out": {
            "folds": found.folds,
            "loss": found.loss,
            "loss_of_adjusters": _loss_of_adjusters(found),
            "concordance": found.concordance,
            "columns_help": _gain(fit, found) > USUAL_CHANCE,
        },
        "path_weights": {path.name: path.weights[1:].sum() for path in found.paths},
        "cross_validation": validation_columns(fit, found),
    }


def validation_columns(fit: Fit, found: Penalised) -> Columns:
    """The paths come one under another. Each starts from the adjusters alone, at an infinite lambda."""
    is_penalised = ~is_adjuster(fit, found)
    paths = found.paths
    return {
        "path": [path.name for path in paths for _ in path.penalties],
        "lambda": np.concatenate([path.penalties for path in paths]),
        "non_zero": np.concatenate([np.count_nonzero(path.slopes[:, is_penalised], axis=1) for path in paths]),
        "loss": np.concatenate([path.losses for path in paths if path.losses is not None]),
        "weight": np.concatenate([path.weights for path in paths]),
    }


def path_columns(fit: Fit, found: Penalised) -> Iterator[Columns]:
    """A line for each coefficient that is not zero, at each lambda."""
    names = np.array(fit.model.schema.columns, object)
    for path in found.paths:
        columns = np.arange(len(names))
        if path.name == "ridge":
            strongest = leading(path.slopes[-1], fit, found, MOST_OF_RIDGE)
            columns = np.union1d(np.flatnonzero(is_adjuster(fit, found)), strongest)
        for penalty, slopes in zip(path.penalties, path.slopes, strict=True):
            used = columns[slopes[columns] != 0]
            yield {
                "path": [path.name] * len(used),
                "lambda": np.full(len(used), penalty),
                "term": names[used],
                "coefficient": slopes[used],
            }


def _loss_of_adjusters(found: Penalised) -> float:
    losses = found.paths[0].losses
    assert losses is not None
    return float(losses[0])


def _gain(fit: Fit, found: Penalised) -> float:
    """Over the adjusters alone, in held-out log-likelihood. Events x the share of Gehan's loss is on a like scale."""
    assert found.loss is not None
    before = _loss_of_adjusters(found)
    if fit.model.ratio == "hazard":
        return fit.sample.subjects * (before - found.loss)
    return fit.sample.events * (1 - found.loss / before) if before else 0.0


def _verdict(fit: Fit, found: Penalised) -> str:
    gain = _gain(fit, found)
    if gain <= USUAL_CHANCE:
        return "VERDICT: the penalised columns add nothing that held-out rows confirm."
    if gain <= GREATEST_CHANCE:
        return "VERDICT: the penalised columns may help, but tuning on noise sometimes gains as much."
    return "VERDICT: the penalised columns improve the prediction of held-out rows."


def _fits_table(fit: Fit, found: Penalised) -> Block:
    assert found.loss is not None
    is_penalised = ~is_adjuster(fit, found)
    before = _loss_of_adjusters(found)

    def row(name: str, penalty: str, slopes: Any, loss: float) -> list[str]:
        return [
            name,
            penalty,
            f"{np.count_nonzero(slopes[is_penalised]):,}",
            fixed(loss, 5),
            fixed(loss - before, 5, "+"),
        ]

    def chosen(path: PenaltyPath) -> list[str]:
        assert path.losses is not None
        at = found.chosen(path)
        name = f"Best {path_title(path)}" if found.is_tuned else f"The given {path_title(path)}"
        return row(name, number(path.penalties[at]) if at else "infinite", path.slopes[at], path.losses[at])

    header = ["Fit", "lambda", "Penalised columns", "Held-out loss", "Change"]
    rows = [["Adjusters alone" if found.adjusters else "No covariates", "", "0", fixed(before, 5), ""]]
    rows += map(chosen, found.paths)
    if found.penalty == "stack":
        rows.append(row("The stack (this model)", "", fit.model.slopes, found.loss))
    return table(header, rows)


def _about_scores(fit: Fit, found: Penalised) -> Iterator[str]:
    yield f"{found.loss_name} is the loss, from {found.folds}; lower is better."
    if found.penalty == "stack":
        shares = [f"{path.weights[1:].sum():.0%} on the {path_title(path)} path" for path in found.paths]
        if (rest := sum(path.weights[0] for path in found.paths)) >= 0.005:
            shares.append(f"{rest:.0%} on the fit with no penalised column")
        yield f"The stack's weight is {', '.join(shares)}."
    if found.concordance is not None and fit.model.slopes.any():
        yield f"The model's held-out concordance is {found.concordance:.3f}."
    if found.is_tuned:
        yield f"These scores are optimistic, since the penalty was tuned on them. {command('compare')} gives fair ones."
    else:
        yield f"These scores are optimistic if these rows guided your choice of {option('strength')}."


def _columns_table(title: str, positions: list[int], fit: Fit) -> Block:
    model = fit.model
    names = model.schema.columns

    def row(at: int) -> list[str]:
        slope = model.slopes[at]
        if names[at] in model.schema.basis_columns:
            return [names[at], number(slope), "", ""]
        return [names[at], number(slope), ratio(slope), ratio(slope * fit.deviations[at])]

    header = ["Term", "Coefficient", f"{model.ratio.capitalize()} ratio", "For one SD"]
    return lines(heading(title), table(header, map(row, positions))) if positions else NOTHING


def _about_best_lasso(fit: Fit, found: Penalised) -> str:
    if found.lasso_slopes is None or np.array_equal(found.lasso_slopes != 0, fit.model.slopes != 0):
        return ""
    names = fit.model.schema.columns
    kept = [names[at] for at in leading(found.lasso_slopes, fit, found)]
    subject = f"For a short list, the best {path_title(found.paths[0])} keeps"
    return f"{subject} {len(kept):,}, strongest first: {listed(kept, MOST_LEADING)}." if kept else ""
