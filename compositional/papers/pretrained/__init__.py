"""Part II's questions, asked of pretrained models: parts of speech, and agreement."""
