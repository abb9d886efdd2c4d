"""Many people's predictive distributions, each held as a few numbers."""
