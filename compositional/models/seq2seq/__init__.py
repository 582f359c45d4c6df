"""The transformer, its batches, and how it is decoded and scored."""
