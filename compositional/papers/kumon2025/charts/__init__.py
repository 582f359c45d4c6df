"""The charts of Part II, with a file for each of chapters 6 and 7, and for the appendix."""
