"""How much of each set an experiment takes."""

from dataclasses import dataclass

from compositional.data.grammar.corpus import Sizes


@dataclass(frozen=True, kw_only=True)
class Amounts:
    """Counts of sentences. Each is a cap."""

    sizes: Sizes  # Of the language's sets, where no data is given.
    validated: int  # Of each validation set, which the stopping rule reads.
    evaluated: int  # Of the test and generalization sets, which are scored.
    fitted: int  # Of a concept, which its erasers are fitted on.
    probed: int  # Further ones of a concept, on which the erasure is checked.
