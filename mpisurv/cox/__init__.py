"""Cox regression: the exact pooled fit, its tests and baseline, and sequential estimation."""
