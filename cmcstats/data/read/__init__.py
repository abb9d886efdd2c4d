"""Columns as people save them, read in one way at the fit and in new data."""
