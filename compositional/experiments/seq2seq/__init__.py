"""The methods, put to a data set through the cache, with a tidy table as the result."""
