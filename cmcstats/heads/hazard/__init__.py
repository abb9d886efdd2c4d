"""Censored times: a curve of risk for each arm."""
