"""Kaplan-Meier curves, weights and imputation. Works from outcomes or residuals, never from x."""
