"""Outcomes with limits or ties: a chance for each cell of a grid."""
