"""What the regressions share beyond their estimates: robust errors, and residuals."""
