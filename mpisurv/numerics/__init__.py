"""The small algebra: moments, quadratic losses, fixed points and quadratic programs."""
