"""All that a new person needs, and nobody's row."""
