"""Stage 7: the objects that users hold. They delegate to the earlier stages."""
