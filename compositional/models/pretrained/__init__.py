"""A pretrained model, its prompts, and the engine that runs them with changes."""
