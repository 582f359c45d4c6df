"""The charts of chapters 6 to 7d."""
