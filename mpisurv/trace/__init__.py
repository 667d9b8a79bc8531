"""AFT regression on one matrix per subject, with a nuclear-norm or lasso penalty."""
