"""Kumon and Yanaka (2025): a transformer trained from scratch, its subnetworks, and scrubbing."""
