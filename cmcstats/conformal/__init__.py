"""Stage 3: held-out errors become scores, and scores become distributions."""
