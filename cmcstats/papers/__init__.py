"""The papers' methods as published: the three-way split, and those that give only intervals."""
