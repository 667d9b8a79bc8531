"""How well a model predicts: concordance, Brier score, AUC and calibration, and held-out comparison."""
