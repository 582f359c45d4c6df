"""The reproduction of Kumon and Yanaka (2025), in chapters 6 and 7 and the appendix."""
