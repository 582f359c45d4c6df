"""The parts of the Sphinx plug-in that know the book: its front page and its notebooks."""
