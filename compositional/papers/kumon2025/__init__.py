"""The reproduction of Kumon and Yanaka (2025), in chapters 6 to 7d."""
