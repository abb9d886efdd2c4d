"""The encoding of new people as data: a tree of known operations, which needs no formula."""
