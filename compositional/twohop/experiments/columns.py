"""Names that the tables share with what reads them, which needs no torch."""

TARGETS = ["bridge", "answer", "rival_bridge", "rival_answer"]  # Whose rank the lens's table has.
TESTS = ("correction", "paraphrase", "generalization", "specificity")  # Of an edit.
