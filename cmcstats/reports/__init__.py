"""Reports: each file has its numbers, its tables and its plot."""
