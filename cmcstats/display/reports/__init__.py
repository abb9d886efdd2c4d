"""Reports: a frame of numbers, its printout and its plot."""
