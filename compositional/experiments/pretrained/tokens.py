"""From a user's texts, classes and answers to a model's tokens."""

import bisect
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compositional.core import arguments
from compositional.data.labelled_texts import NO_CLASS, Classes
from compositional.errors import InputError
from compositional.methods.layer_scrubbing import UNLABELLED, LabelledTokens
from compositional.models.pretrained.encoding import Encoder, checked_text
from compositional.models.pretrained.examples import Example

NO_WORD = -1


class Text(NamedTuple):
    """One text. Its arrays have a value for each token, and those by word one for each word."""

    ids: np.ndarray
    words: np.ndarray  # The index of the token's word, or NO_WORD where it is left out.
    classes_by_word: np.ndarray
    given_by_word: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        classes = self.classes_by_word[self.words]
        unknown = (classes == NO_CLASS) | (self.given_by_word[self.words] == NO_CLASS)
        return np.where(unknown | (self.words == NO_WORD), UNLABELLED, classes)

    @property
    def given(self) -> np.ndarray:
        return self.given_by_word[self.words].clip(min=0)


def tokenized(
    encoder: Encoder, texts: Sequence[str], labels: Classes, given: Classes | None
) -> list[Text]:
    """A token belongs to the first word that ends after it starts. So a space goes forward."""
    found = []
    for index, text in enumerate(texts):
        prompt = encoder.typed(text, f"Text {index} of texts")
        ends = [match.end() for match in re.finditer(r"\S+", text)]
        spans = encoder.spans(prompt)
        words = np.array([bisect.bisect_right(ends, start) for start, _ in spans])
        is_added = np.array([end == 0 for _, end in spans])  # As a start token is.
        words[is_added | (words == len(ends))] = NO_WORD
        words[0] = NO_WORD
        classes = np.array(labels.by_word[index])
        fixed = np.array(given.by_word[index]) if given else np.zeros_like(classes)
        found.append(Text(np.array(prompt.ids), words, classes, fixed))
    return found


def joined(texts: Sequence[Text]) -> LabelledTokens:
    return LabelledTokens(
        ids=[text.ids.tolist() for text in texts],
        classes=np.concatenate([text.classes for text in texts]),
        given=np.concatenate([text.given for text in texts]),
    )


def examples(encoder: Encoder, argument: str, pairs: Any) -> list[Example]:
    """From (prompt, answer) pairs, any of which may have a wrong answer as its third part."""
    wanted = "(prompt, answer) pairs"
    found = []
    for pair in arguments.listed(argument, pairs, wanted):
        parts = arguments.listed(argument, pair, wanted)
        if len(parts) not in (2, 3):
            raise arguments.refusal(f"Each of {argument}", "two or three strings", pair)
        prompt = encoder.typed(parts[0], f"A prompt in {argument}")
        answers = []
        for part in parts[1:]:
            answer = checked_text(f"An answer in {argument}", part).strip()
            if not encoder.can_write([answer]):
                raise InputError(f"The model has no tokens for {answer!r}, in {argument}.")
            encoder.typed(encoder.joined(prompt.text, answer), f"A pair in {argument}")
            answers.append(encoder.answer(prompt, answer))
        if len(set(answers)) < len(answers):
            raise InputError(f"In {argument}, {parts[1]!r} is both the answer and the wrong one.")
        found.append(Example(prompt.ids, *answers))
    if not found:
        raise InputError(f"{argument} is empty. It needs at least one of the {wanted}.")
    return found
