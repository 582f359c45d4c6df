"""One method a file. Each takes a model and prompts, and knows nothing of tables or the cache."""
