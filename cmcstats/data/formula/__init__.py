"""The formula: its terms, and the design matrix that they make."""
