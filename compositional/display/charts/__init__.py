"""Charts, by topic. Each takes a tidy table."""
