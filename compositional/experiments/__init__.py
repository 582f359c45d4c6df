"""A method, its items and its controls, through the cache, with a tidy table as the result."""
