"""Names that the tables share with what reads them, which needs no torch."""

from collections.abc import Sequence

from compositional.core import arguments
from compositional.errors import InputError

TARGETS = ["bridge", "answer", "rival_bridge", "rival_answer"]  # Whose rank the logit lens gives.
TESTS = ("correction", "paraphrase", "generalization", "specificity")  # Of an edit.

LENSES = {  # By `kind`, each lens's name on a page.
    "logit": "logit lens",
    "jacobian": "Jacobian lens",
    "names": "matching names",
    "patchscopes": "Patchscopes",
}
# These read what the later layers would make of a state, which need not be in it yet.
READING_AHEAD = ("jacobian", "patchscopes")
DEFAULT_LENSES = ("logit", "names")  # They need no fitting, and no pass of their own.

Kinds = str | Sequence[str]


def kinds_from(given: Kinds) -> list[str]:
    """One kind of lens, or several, in a list or separated by commas."""
    words = [given] if isinstance(given, str) else arguments.listed("kind", given, "lenses")
    chosen = set()
    for word in words:
        for part in arguments.text("kind", word).split(","):
            chosen.add(arguments.choice("kind", part.strip(), LENSES))
    if not chosen:
        raise InputError(f"kind is empty. Use one or more of {', '.join(LENSES)}.")
    return [kind for kind in LENSES if kind in chosen]
