"""Estimates with standard errors, from the doubly robust scores."""
