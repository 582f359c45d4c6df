"""What a model is given: chains of facts, the grammar, and pairs of sentences."""
