"""A fit becomes tables, plots and words. `text` imports `analyses`, and both import `kinds`."""
