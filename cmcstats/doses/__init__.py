"""A treatment that is a number: its models, its curve, and what is said of them."""
