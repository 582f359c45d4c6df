"""Part II's two instruments on a pretrained model, each with its controls."""
