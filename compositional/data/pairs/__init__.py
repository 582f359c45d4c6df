"""Pairs and concept labels, from our language or from a user's files."""
