"""One file for each method. Each takes a model, and knows nothing of tables or the cache."""
