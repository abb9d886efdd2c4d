"""Stage 1: a formula, a frame and options become checked arrays."""
