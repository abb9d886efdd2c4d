"""The report file: a paper, and its supplement."""
