"""A formula, a frame and options become a checked `Study`."""
