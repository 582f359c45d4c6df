"""The two kinds of model, pretrained and trained from scratch, and how each is run."""
