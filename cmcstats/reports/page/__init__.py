"""One person's page: its numbers, its words and its pictures."""
