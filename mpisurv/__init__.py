"""Survival regression for censored data that is too big, or too scattered, for one process."""

__version__ = "0.1.0"
