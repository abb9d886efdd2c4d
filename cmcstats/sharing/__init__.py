"""A model that leaves the notebook: its file, its card and its calculator."""
