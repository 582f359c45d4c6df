"""The reproduction of Li et al. (2024), in chapters 1 to 5."""
