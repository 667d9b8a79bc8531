"""Curves with no model, whole or by group: their tests, and their restricted means."""
