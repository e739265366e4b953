"""Evaluation: protocols, cross-validation, run records, confidence intervals and the comparison of runs."""
