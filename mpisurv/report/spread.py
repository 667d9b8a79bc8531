"""What the default method found of the spread of log time."""

from typing import Any

from mpisurv.model.fit import Z95, Fit
from mpisurv.report.layout import NOTHING, Block, heading, lines, paragraph, table
from mpisurv.report.numbers import chi_square, number, ratio, ratio_interval
from mpisurv.wording import option

COLUMNS = ("Term", "From", "To", "Spread ratio", "95% interval", "Ends over middle")


def spread_block(fit: Fit) -> Block:
    found = fit.spread
    spread = fit.model.spread
    if found is None:
        return NOTHING
    test = f"Its score test gives {chi_square(found.test)}." if found.test else ""
    if spread is None:
        return paragraph(f"The spread of log time is taken as constant. {found.why_constant or test}")
    of_curves = fit.model.schema.basis_columns
    rows = (
        [
            name,
            number(effect["from"]),
            number(effect["to"]),
            ratio(effect["log_ratio"]),
            ratio_interval(effect["log_ratio"], Z95 * effect["standard_error"]),
            ratio(squared) if squared else "",
        ]
        for (name, effect), squared in zip(found.effects.items(), spread.squared, strict=True)
        if name not in of_curves
    )
    curves = "The JSON has the ratios of any spline's columns too."
    if not of_curves:
        curves = f"A curved effect can pass for a change of spread, so try {option('splines', True)}."
    return lines(
        heading(f"The spread of log time depends on the covariates. {test}"),
        table(COLUMNS, rows),
        paragraph(
            "A spread ratio above 1 means that times vary more at the second value than at the first. The last column "
            "is the spread at those two, over that midway. A time ratio is now that of the geometric mean time: where "
            f"the spread grows too, short times are stretched less than that, and long times more. {curves}"
        ),
    )


def spread_keys(fit: Fit) -> dict[str, Any] | None:
    found = fit.spread
    spread = fit.model.spread
    if found is None:
        return None
    keys: dict[str, Any] = {"varies": spread is not None, "test": found.test and found.test.to_dict()}
    if spread is not None:
        names = fit.model.schema.columns
        for key in ("linear", "squared", "centre", "scale"):
            keys[key] = dict(zip(names, getattr(spread, key).tolist(), strict=True))
        keys |= {"offset": spread.offset, "ranking_time": spread.ranking_time, "effects": found.effects}
    return keys
