"""Refusals of data that cannot give a right answer."""
