"""Measurements and events: a mean for each arm, with any spread and conformal scores."""
