"""A head turns a person's few numbers into the distributions of their outcomes and their effect."""
