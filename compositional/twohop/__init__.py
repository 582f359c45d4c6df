"""Li et al. (2024): two-hop reasoning in pretrained models, where it fails, and its repair."""
