"""Lasso, ridge and their stack, for any loss that gives each row's residual: paths, cross-validation and weights."""
