"""The summaries and the report file, which put the fit and its analyses into words."""
