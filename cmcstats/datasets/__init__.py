"""Bundled cohorts, and simulations in which the true effects are known."""

from cmcstats.datasets.bundled import load
from cmcstats.datasets.simulation import simulate

__all__ = ["load", "simulate"]
