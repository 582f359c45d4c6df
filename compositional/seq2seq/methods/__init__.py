"""One method a file. Each takes a model and data, and knows nothing of tables or the cache."""
