"""The papers' simulation designs and experiments."""
