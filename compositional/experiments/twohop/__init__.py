"""The methods, put to chains through the cache, with a tidy table as the result."""
