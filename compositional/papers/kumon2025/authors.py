"""What our parser adds to the authors' data: trees, missing targets, and targets for new sentences.

It knows the words of about four sentences in five, and the rest are passed over.
"""

import functools
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from compositional.data.grammar.folders import FOLDERS
from compositional.data.grammar.japanese import japanese
from compositional.data.grammar.lexicon import Noun, Verb
from compositional.data.grammar.parsing import parse
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.trees import Clause
from compositional.data.pairs.amounts import Amounts
from compositional.data.pairs.datasets import Dataset, datasets
from compositional.data.pairs.pair import Pair
from compositional.errors import InputError

_OUR_BY, _THEIR_BY = "によって", "に よっ て"
_UNKNOWN = "(.+?)"


def parsed(pairs: Iterable[Pair]) -> Iterator[tuple[Sentence, Pair]]:
    """The pairs whose source our parser reads, each after its reading."""
    for pair in pairs:
        if sentence := _reading(pair[0]):
            yield sentence, pair


@functools.cache
def _reading(text: str) -> Sentence | None:
    try:
        sentence = parse(text)
    except InputError:
        return None
    return sentence if sentence.english == text else None


def with_logical_forms(folder: Path, amounts: Amounts) -> Dataset:
    """pp-iobj for parsing. Its generalization set, which has no targets, gets our parser's."""
    own = folder / FOLDERS["pp-iobj"]
    [translation] = datasets("mt", own, amounts)
    known = parsed(translation.gen_train + translation.gen_dev + translation.gen)
    sentences = [sentence for sentence, _ in islice(known, amounts.sizes.gen)]
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(shutil.copytree(own, Path(temporary, own.name), copy_function=shutil.copyfile))
        copy.chmod(0o700)
        (copy / "gen_en.txt").write_text("\n".join(s.english for s in sentences), "utf-8")
        (copy / "gen_lf.txt").write_text("\n".join(s.logical_form for s in sentences), "utf-8")
        [data] = datasets("sp", copy, amounts)
    return data


class Glossary:
    """The authors' Japanese for each form of each word, read off their own pairs.

    Their word order is ours. So our translation, with a gap for each word, is a pattern that
    theirs fills. Each word takes what fills its gap most often.
    """

    def __init__(self, examples: Iterable[tuple[Sentence, Pair]]) -> None:
        self._words: dict[tuple[str, str, str], str] = {}
        examples = list(examples)
        for _ in range(2):  # Where two verbs meet, the first must be known to find the second.
            seen: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
            for sentence, (_, target) in examples:
                pattern, gaps = self._pattern(sentence.tree)
                if f"{_UNKNOWN} {_UNKNOWN}" not in pattern and (
                    found := re.fullmatch(pattern, target.replace(_THEIR_BY, _OUR_BY))
                ):
                    for gap, text in zip(gaps, found.groups(), strict=True):
                        seen[gap][text] += 1
            self._words |= {gap: texts.most_common(1)[0][0] for gap, texts in seen.items()}

    def translate(self, tree: Clause) -> str | None:
        """None if a word's form was never seen."""
        text, gaps = self._pattern(tree)
        return None if gaps else text.replace(_OUR_BY, _THEIR_BY)

    def _pattern(self, tree: Clause) -> tuple[str, list[tuple[str, str, str]]]:
        def spell(word: Noun | Verb, form: str) -> str:
            key = word.english, word.kind, form
            return self._words.get(key) or f"<{','.join(key)}>"

        text = japanese(tree, spell)
        return re.sub("<.+?>", _UNKNOWN, text), re.findall("<(.+?),(.+?),(.+?)>", text)
