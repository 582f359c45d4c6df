"""The public calls and their results. Only this layer joins a part to `display`."""
