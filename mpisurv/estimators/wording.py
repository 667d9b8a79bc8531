"""The fits word their messages for the command line. Here they are put in the terms of the Python classes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from mpisurv.data.blocks import Sample
from mpisurv.errors import InputError
from mpisurv.model.fit import Fit

# In order. A flag that is not here has a parameter of the same name.
PHRASES = {
    r"Give it as --id, leave": "Leave",
    r" with (--covariates or )?--(where|exclude)": "",
    r"--exclude the": "drop the",
    r"--(covariates|resize|clip)\b": r"\1",
    r"--lambda": "`strength`",
    r"--no-selection": "`select=False`",
    r"--at\b": "the time",
    r" with `convert --shuffle( SEED)?`": "",
    r"`mpisurv average` without --method": "ModelAveraging with its default method",
    r"`mpisurv average`": "ModelAveraging",
    r"`(mpisurv )?cox`": "CoxRegression",
    r"`(mpisurv )?aft`": "AFTRegression",
    r"A fit writes one when it is given -o": "`save` writes one for a regression",
    r"Correct the (table|file)": "Correct the data",
    r"If the file is sorted": "If the table is sorted",
    r"(?<![^ (])--([a-z]+)-([a-z]+)": r"`\1_\2`",
    r"(?<![^ (])--([a-z]+)": r"`\1`",
}


def reworded(message: str) -> str:
    for phrase, replacement in PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return message


def reworded_sample(sample: Sample) -> Sample:
    return replace(sample, notes=tuple(map(reworded, sample.notes)))


def reworded_fit(fit: Fit) -> Fit:
    assumptions, warnings = (list(map(reworded, some)) for some in (fit.remarks.assumptions, fit.remarks.warnings))
    remarks = replace(fit.remarks, assumptions=assumptions, warnings=warnings)
    return replace(fit, sample=reworded_sample(fit.sample), remarks=remarks)


@contextmanager
def rewording() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (reworded(str(error)),)
        raise
