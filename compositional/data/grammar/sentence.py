"""A tree with everything that it yields."""

from dataclasses import dataclass, field

from compositional.data.grammar.english import English, Phrase
from compositional.data.grammar.japanese import japanese
from compositional.data.grammar.labels import Labels, labels
from compositional.data.grammar.logical_form import logical_form
from compositional.data.grammar.trees import Clause


@dataclass(frozen=True)
class Sentence:
    """One sentence of the language.

    It has three renderings, `english`, `japanese` and `logical_form`, with spaces between tokens.
    """

    english: str
    japanese: str
    logical_form: str
    tree: Clause = field(repr=False)

    @classmethod
    def of(cls, tree: Clause) -> "Sentence":
        english = English(tree)
        return cls(" ".join(english.words), japanese(tree), logical_form(english), tree)

    def labels(self, concept: str) -> Labels:
        """A multi-hot row for each English token, for a concept such as "dependency_iobjmod"."""
        return labels(English(self.tree), concept)

    def phrases(self) -> list[Phrase]:
        """The constituents, each after those that it contains."""
        return English(self.tree).phrases

    @property
    def pp_depth(self) -> int:
        """How deeply its PPs nest: 2 in "a cat on a mat in a room", and 0 if it has none."""
        pps = [phrase for phrase in self.phrases() if phrase.label == "PP"]
        depths = [sum(outer.start <= pp.start <= outer.end for outer in pps) for pp in pps]
        return max(depths, default=0)
