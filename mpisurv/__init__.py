"""Survival regression for censored data that is too big, or too scattered, for one process."""

from importlib import import_module

__version__ = "0.1.0"
# Type checkers and editors find these in __init__.pyi.
__all__ = [
    "AFTRegression",
    "CoxRegression",
    "FitWarning",
    "InputError",
    "KaplanMeier",
    "ModelAveraging",
    "Scan",
    "SequentialCox",
    "TraceRegression",
    "load",
]


def __getattr__(name: str) -> object:
    """On first use, because every rank of the command line imports this file, and needs no scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("mpisurv.estimators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
