"""Pairs and concept labels, from our language or from a user's files."""

# It is defined here, with no imports, so that a model's cache key does not cover the grammar.
Pair = tuple[str, str]  # A source and its target, with spaces between their tokens.
