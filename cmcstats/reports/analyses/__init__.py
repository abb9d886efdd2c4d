"""A file for each analysis, with its numbers, its table and its plot."""
