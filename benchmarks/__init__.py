"""Long studies of cmcstats. Run `python -m benchmarks --help` from the repository root."""
