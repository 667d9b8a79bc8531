"""AFT regression on one matrix or volume for each subject, with a nuclear-norm, lasso or ridge penalty."""
