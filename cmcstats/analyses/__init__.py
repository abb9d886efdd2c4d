"""Stage 5: a fit becomes the numbers that a reader asks for."""
