"""The ways to leave follow-up, and outcomes that censoring does not bias."""
