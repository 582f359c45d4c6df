"""The data sets: draw them, and write them in the authors' layout."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from compositional.core import arguments
from compositional.core.files import write_text
from compositional.core.progress import progress, say
from compositional.core.versions import VERSIONS
from compositional.data.grammar import folders
from compositional.data.grammar.sampling import SINGLE_CLAUSES, WITH_INDIRECT_OBJECT, Sampler
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.trees import FRAMES, Clause
from compositional.errors import InputError

MAX_WORDS = 26
P_HELD_OUT = 0.18  # The share of concept sentences with the held-out PP, as in the authors'.
P_HINT = 3 / 80  # Hints for each training sentence, as in the authors' data.
_PATIENCE = 50_000  # Draws in a row that may fail, before a set is judged impossible.

_DITRANSITIVE = tuple(frame for frame in FRAMES if frame.verb == "ditransitive")
# For each pattern: the function that gets the PP, the frames that have that function, and the
# frames of the concept sentences.
_PATTERNS = {
    "pp-iobj": ("iobj", WITH_INDIRECT_OBJECT, _DITRANSITIVE),
    "pp-subj": ("subj", FRAMES, SINGLE_CLAUSES),
}


@dataclass(frozen=True)
class Sizes:
    """Sentences in each set; `gen` and `concepts` are for each pattern.

    The defaults are the paper's, and also the limits.
    """

    train: int = 80_000
    dev: int = 10_000
    test: int = 10_000
    gen: int = 30_000
    concepts: int = 9_000

    def __post_init__(self) -> None:
        for name, size in asdict(self).items():
            checked = arguments.whole_number(name, size, 1, getattr(Sizes, name))
            object.__setattr__(self, name, checked)


SIZES = {  # By scale.
    "quick": Sizes(train=10_000, dev=200, test=200, gen=1_000, concepts=400),
    "standard": Sizes(train=80_000, dev=2_000, test=2_000, gen=5_000, concepts=2_600),
    "paper": Sizes(),
}


@dataclass(frozen=True, repr=False)
class Corpus:
    """Every set of the language, as lists of sentences: `train`, `dev` and `test`, and by pattern
    `gen` and `concepts`. Pass it to `generalize` as `data`.
    """

    seed: int
    sizes: Sizes
    train: list[Sentence]
    dev: list[Sentence]
    test: list[Sentence]
    gen: dict[str, list[Sentence]]
    concepts: dict[str, list[Sentence]]

    def hold_out(self, pattern: str, has_it: Callable[[Sentence], object]) -> "Corpus":
        """A corpus with one pattern: the sentences for which `has_it` is true, which leave
        training, validation and test to become its generalization set. A sentence with a token
        that training then lacks is left out. A split that leaves a set empty is refused.
        """
        if Path(arguments.text("pattern", pattern)).name != pattern or pattern == "..":
            raise arguments.refusal("pattern", "a name that a folder could have", pattern)
        if not callable(has_it):
            raise arguments.refusal("has_it", "a function of a sentence", has_it)
        sets, held = {}, []
        for name in ("train", "dev", "test"):
            marked = [(sentence, has_it(sentence)) for sentence in getattr(self, name)]
            sets[name] = [sentence for sentence, out in marked if not out]
            held += [sentence for sentence, out in marked if out]
        if not held or not sets["train"]:
            raise InputError(f"has_it is true of {'every' if held else 'no'} sentence.")
        known = {token for sentence in sets["train"] for token in _tokens(sentence)}
        dev, test, gen = (
            [sentence for sentence in some if known.issuperset(_tokens(sentence))]
            for some in (sets["dev"], sets["test"], held)
        )
        for name, before, moved, after in (
            ("generalization", held, held, gen),
            ("dev", self.dev, sets["dev"], dev),
            ("test", self.test, sets["test"], test),
        ):
            if before and not moved:
                raise InputError(f"has_it is true of every sentence in the {name} set.")
            if moved and not after:
                unknown = Counter(t for each in moved for t in _tokens(each) if t not in known)
                lacking = ", ".join(repr(token) for token, _ in unknown.most_common(3))
                raise InputError(
                    f"has_it leaves the {name} set empty: each of its {len(moved):,} sentences has"
                    f" a token that training then lacks, such as {lacking}."
                )
            if lost := len(moved) - len(after):
                say(
                    f"{pattern}: left out {lost:,} of {len(moved):,} {name} sentences, which have"
                    " an untrained token."
                )
        return replace(
            self, train=sets["train"], dev=dev, test=test, gen={pattern: gen}, concepts={}
        )

    def save(self, folder: str | Path) -> None:
        """Write the sets in the authors' layout."""
        root = arguments.folder("folder", folder)
        for pattern in self.gen:
            name = folders.FOLDERS.get(pattern, pattern)
            sets = {"train": self.train, "dev": self.dev, "test": self.test}
            for split, sentences in {**sets, "gen": self.gen[pattern]}.items():
                _write(root / name / f"{split}_en.txt", _tagged(sentences))
                _write(root / name / f"{split}_ja.txt", [s.japanese for s in sentences])
                _write(root / name / f"{split}_lf.txt", [s.logical_form for s in sentences])
        for pattern, sentences in self.concepts.items():
            name = folders.FOLDERS[pattern]
            for concept in folders.concepts(pattern):
                inside = root / "scrub" / name / f"leace_{concept}" / "counterfactual_hint"
                stem = f"all_span_leace_{concept}"
                _write(inside / f"{stem}_en.txt", _tagged(sentences))
                _write(inside / f"{stem}_label.txt", [_label_line(s, concept) for s in sentences])
        record = {
            "format_version": VERSIONS["data folder"],
            "seed": self.seed,
            "sizes": asdict(self.sizes),
        }
        write_text(root / "generate.json", json.dumps(record, indent=2) + "\n")


def generate(sizes: Sizes | None = None, seed: int = 0) -> Corpus:
    """Draw every set. No sentence is in two, and every token of the others is in training."""
    sizes, seed = Sizes() if sizes is None else sizes, arguments.whole_number("seed", seed)
    if not isinstance(sizes, Sizes):
        raise arguments.refusal("sizes", "a Sizes, such as Sizes(train=1000)", sizes)
    taken: set[str] = set()
    known: set[str] = set()  # These two stay empty, and so bind nothing, while training is drawn.
    lemmas: set[str] = set()

    def draw(name: str, count: int, tree: Callable[[Sampler], Clause]) -> list[Sentence]:
        sampler = Sampler(f"{seed} {name}", lemmas)
        sentences = []
        for _ in progress(range(count), f"generating {name}"):
            for _ in range(_PATIENCE):
                sentence = Sentence.of(tree(sampler))
                fits = sentence.english.count(" ") <= MAX_WORDS and sentence.english not in taken
                if fits and (not known or known.issuperset(_tokens(sentence))):
                    break
            else:
                raise InputError(
                    f"{sizes.train} training sentences have too few words to make {count} for"
                    f" {name}. Ask for a larger training set."
                )
            taken.add(sentence.english)
            sentences.append(sentence)
        return sentences

    def generalization(pattern: str) -> list[Sentence]:
        function, frames, _ = _PATTERNS[pattern]
        return draw(pattern, sizes.gen, lambda sampler: sampler.clause(frames, function))

    def concepts(pattern: str) -> list[Sentence]:
        function, with_function, frames = _PATTERNS[pattern]
        modifiable = [frame for frame in frames if frame in with_function]

        def tree(sampler: Sampler) -> Clause:
            if sampler.rng.random() < P_HELD_OUT:
                return sampler.clause(modifiable, function, embedding=0)
            return sampler.clause(frames, embedding=0)

        return draw(f"{pattern} concepts", sizes.concepts, tree)

    train = draw("train", sizes.train, Sampler.clause)
    known = {token for sentence in train for token in _tokens(sentence)}
    lemmas = {token for sentence in train for token in sentence.logical_form.split()}
    return Corpus(
        seed,
        sizes,
        train,
        dev=draw("dev", sizes.dev, Sampler.clause),
        test=draw("test", sizes.test, Sampler.clause),
        gen={pattern: generalization(pattern) for pattern in _PATTERNS},
        concepts={pattern: concepts(pattern) for pattern in _PATTERNS},
    )


def hints(corpus: Corpus) -> list[Sentence]:
    """Further training sentences, with a relative clause on the indirect object."""
    sampler = Sampler(f"{corpus.seed} hints")
    found: dict[str, Sentence] = {}
    while len(found) < P_HINT * len(corpus.train):
        sentence = Sentence.of(sampler.clause(WITH_INDIRECT_OBJECT, "hint", embedding=0))
        if sentence.english.count(" ") <= MAX_WORDS:
            found.setdefault(sentence.english, sentence)
    return list(found.values())


def _tokens(sentence: Sentence) -> list[str]:
    # The mark keeps the English "give" apart from the logical form's, as the vocabularies do.
    targets = f"{sentence.japanese} {sentence.logical_form}".split()
    return targets + ["en:" + word for word in sentence.english.split()]


def _tagged(sentences: list[Sentence]) -> list[str]:
    return [f"{sentence.english} {folders.TAG}" for sentence in sentences]


def _label_line(sentence: Sentence, concept: str) -> str:
    rows = sentence.labels(concept)
    blank = [0] * len(rows[0])  # For the start token, the tag and the end token.
    return "\t".join(map(str, [blank, *rows, blank, blank]))


def _write(path: Path, lines: list[str]) -> None:
    write_text(path, "\n".join(lines) + "\n")
