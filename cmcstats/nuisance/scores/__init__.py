"""The doubly robust scores, from which every average is made."""
