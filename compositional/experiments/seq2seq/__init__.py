"""Part II's methods, run on a data set through the cache, with a tidy table as the result."""
