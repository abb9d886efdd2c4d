"""Stage 6: numbers become tables, reports and plots."""
