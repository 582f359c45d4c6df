"""Chains, from the built-in facts or from a user's files, and how a name is matched."""
