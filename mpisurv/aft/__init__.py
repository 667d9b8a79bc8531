"""Parametric accelerated failure time regression."""
