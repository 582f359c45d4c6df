"""The limits that an eraser is checked against, in `scrub`. This needs no torch."""

# The share of right answers that an eraser must preserve where its concept is absent.
# Constituency's labels are on more tokens, and in more columns. Other concepts have dependency's.
MUST_PRESERVE = {"constituency": 0.90, "dependency": 0.95}
TO_LOSE = 0.10  # Accuracy below which erasure has too little to take away.


def must_preserve(concept: str) -> float:
    kind, _, _ = concept.partition("_")
    return MUST_PRESERVE.get(kind, MUST_PRESERVE["dependency"])
