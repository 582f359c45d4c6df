"""What a model is trained and scored on."""

Pair = tuple[str, str]  # A source and its target, with their tokens parted by spaces.
