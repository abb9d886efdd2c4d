"""Regressions on the covariates, cross-fitted so that no model judges people whom it saw."""
