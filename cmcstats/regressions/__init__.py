"""Small likelihood models of a person's few indices: an ordered probit, and discrete hazards."""
