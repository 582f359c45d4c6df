"""The charts of Part II, for chapters 6 and 7 and the appendix."""
