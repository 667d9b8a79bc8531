"""Completing a class's docstring, in numpydoc's form, with what it shares with other classes.

A parameter is described in the class's own docstring or else in SHARED, and its default comes from the signature.
An attribute is described by the docstring of its property, which reads "type: text".
"""

import inspect
import re
import textwrap
from typing import TypeVar

Class = TypeVar("Class", bound=type)

PARAMETERS = "Parameters\n----------\n"
ATTRIBUTES = "Attributes\n----------\n"
ENTRY = re.compile(r"^(?P<name>\w+) : (?P<type>.+)\n(?P<text>(?: {4}.+\n?)+)", re.MULTILINE)

SHARED = """
ties : {"efron", "breslow"}
    How tied events share a risk set, in Cox's model.
strata : column or list of columns
    Each combination of their values has its own baseline hazard, in Cox's model.
level : float
    The confidence level.
formula : str
    The terms, as in R: "ns(age, df = 3) + sex*log(bili)". Other columns of X are then not used.
average : bool
    Average over candidate models.
candidates : {"blend", "nested", "forward", "subsets", "svd"} or list of lists of str
    The models to average: a rule, or each one's terms. Only `ModelAveraging` takes "blend" and "svd".
criterion : {"mallows", "event-mallows", "jackknife", "saic", "sbic", "aic", "bic", "equal"}
    What chooses the candidates' weights. Only `ModelAveraging` takes "event-mallows" and "jackknife".
phi : float
    The Mallows penalty for each coefficient. None means 2.
splines : bool
    Let the averaging curve each numeric covariate's effect.
penalty : {"stack", "lasso", "ridge"}
    For many columns. The stack averages the fits along the paths of the other two.
alpha : float
    The lasso's share of its penalty, above 0 and at most 1. The rest is ridge. None means 1.
strength : float
    Lambda, the size of the penalty. None has it chosen by cross-validation.
adjust : column or list of columns
    The terms that are not penalised. They may be a formula's.
folds : int
    Of the cross-validation. None means 10, or 5 above 20,000 rows.
seed : int
    Fixes the folds, and whatever else is drawn at random.
residuals : bool
    Keep each row's residuals, as `residuals_`.
keep_extremes : bool
    Fit wild values as they are, even if they move the fit.
time : str
    The column of y with the time of the event or of censoring, if it is not named "time".
event : str
    The column of y that says whether the event was seen, if it is not named "event".
event_value : value or list of values
    Those that mean the event.
censored_value : value or list of values
    Those that mean censored. Any others compete with the event.
all_events : bool
    y has no event column, and nobody is censored.
last_seen : str
    The column of y with the time, or end date, of rows whose own is empty.
entry : str
    The column of y with the time, or date, at which a row came under observation.
start_date : str
    In place of `time`, the column of y with the date at which time starts.
end_date : str
    The column of y with the date of the event or of censoring.
time_unit : {"days", "weeks", "months", "years"}
    Of dates and durations. None means days.
weights : column
    Of X or y: sampling or propensity weights. The errors are then robust.
counts : column
    Of X or y: how many times each row occurs.
cluster : column
    Of X or y: rows that share a value may be correlated. The errors are then robust.
survey_strata : column
    Of X or y: a survey's strata, whose sampling units are the clusters.
offset : column
    Of X or y: it is added to the linear predictor, with a coefficient of one.
categorical : column or list of columns
    Numeric columns to treat as labels.
baseline : dict
    The level that a column's others are compared with, such as {"sex": "m"}.
missing_level : column or list of columns
    Categorical columns in which missing is a level of its own.
missing_value : value or list of values
    More words or numbers that mean missing, such as "Unknown" or -99.
drop_missing : bool
    Leave incomplete rows out of fits and scores. Predictions always refuse them.
min_time : float
    Raise smaller times to this.
decimal : {"point", "comma"}
    The decimal mark, which settles text such as "1,234".
date_order : {"dmy", "mdy"}
    Settles text such as "01/02/2024".
comm : mpi4py.MPI.Comm
    With it, each rank passes its own rows, and all get the same result.
"""
ON_COLUMNS = "A column is given by its name or, in X, by its position from 0."
OF_INPUT = """\
n_features_in_ : int
    How many columns X had.
feature_names_in_ : ndarray of str
    Their names, if they had any.
"""


def documented(cls: Class) -> Class:
    """List all its parameters, its own first, and all its fitted attributes."""
    if cls.__doc__:  # `python -OO` drops docstrings
        summary, own = inspect.cleandoc(cls.__doc__).split(PARAMETERS)
        sections = [summary + ON_COLUMNS, PARAMETERS + _parameters(cls, own), ATTRIBUTES + _attributes(cls)]
        cls.__doc__ = "\n\n".join(section.rstrip() for section in sections)
    return cls


def _parameters(cls: type, own: str) -> str:
    signature = inspect.signature(cls).parameters
    entries: dict[str, str] = {}
    for entry in ENTRY.finditer(own + SHARED):
        name = entry["name"]
        if name in signature:
            entries.setdefault(name, f"{name} : {entry['type']}, default={signature[name].default!r}\n{entry['text']}")
    return "".join(entries.values())


def _attributes(cls: type) -> str:
    entries = {}
    for ancestor in reversed(cls.__mro__):
        for name, member in vars(ancestor).items():
            if isinstance(member, property) and name.endswith("_") and not name.startswith("_"):
                kind, text = inspect.cleandoc(member.__doc__ or "").split(": ", maxsplit=1)
                entries[name] = f"{name} : {kind}\n{textwrap.indent(text, '    ')}\n"
    return "".join(entries.values()) + OF_INPUT
