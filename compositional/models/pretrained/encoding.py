"""From text to tokens and back: a prompt, the answers that would follow it, and their labels."""

from dataclasses import dataclass
from typing import Any

import regex

from compositional.core import arguments
from compositional.data.chains.matching import without_article
from compositional.errors import InputError
from compositional.models.pretrained.model import Model

MAX_TOKENS = 1000
MAX_CHARACTERS = 100 * MAX_TOKENS  # So that a whole book is refused before it is tokenized.
PART_OF_A_CHARACTER = "(part of a character)"

POSITIONS = ("subject", "description", "last")

Position = str | int  # One of those names, or a count back from the end, as -1.


@dataclass(frozen=True)
class Prompt:
    text: str  # Its own line, without the demonstrations.
    context: str  # All that the model reads.
    ids: tuple[int, ...]
    start: int  # The position of its own first token.
    subject: int  # The position of the last token of the entity that it names.
    description: int  # That of the last token of the bridge's description, or of its name.
    expected: tuple[str, ...] = ()  # The names of its answer.
    # The positions that were not found in a verbatim prompt. `description` is then the last token,
    # and `subject` the first from which a bridge could be known.
    lacks: tuple[str, ...] = ()

    @property
    def last(self) -> int:
        return len(self.ids) - 1

    def at(self, position: Position) -> int:
        """The index of that token among `ids`."""
        if isinstance(position, int):
            return len(self.ids) + position
        named = {"subject": self.subject, "description": self.description, "last": self.last}
        return named[arguments.choice("position", position, POSITIONS)]


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """Tokenizes a user's own texts for one model."""

    model: Model

    def typed(self, text: Any, argument: str = "text", room: int = 0) -> Prompt:
        """The text exactly as given, after any start token. `room` more tokens must fit too."""
        limit = min(MAX_TOKENS, self.model.config.max_position_embeddings - room)
        text = checked_text(argument, text)
        ids = self._in_vocabulary(argument, self._encode(text)["input_ids"])
        if len(ids) > limit:
            raise InputError(f"{argument} has {len(ids):,} tokens, and the limit is {limit:,}.")
        return Prompt(text, text, ids, start=0, subject=len(ids) - 1, description=len(ids) - 1)

    def answer(self, prompt: Prompt, text: str) -> tuple[int, ...]:
        """The tokens that would follow the prompt. Alone, a word may be split another way."""
        return self._after_a_space(prompt, text)

    def _after_a_space(self, prompt: Prompt, text: str) -> tuple[int, ...]:
        context = prompt.context.rstrip()  # A space at its end would merge with the one added here.
        before = prompt.ids if context == prompt.context else self._encode(context)["input_ids"]
        ids = self._encode(f"{context} {text.lstrip()}")["input_ids"]
        keeps_the_prompt = ids[: len(before)] == list(before)
        if not keeps_the_prompt or len(ids) == len(before):
            raise InputError(f"{self.model.name} does not split {text!r} from its prompt.")
        return self._in_vocabulary(repr(text), ids[len(before) :])

    def words(self, prompt: Prompt, text: str) -> tuple[int, ...]:
        """The same, less any article or lone space, which say nothing about the word."""
        ids = self._after_a_space(prompt, without_article(text))
        not_blank = tuple(token for token in ids if self.model.tokenizer.decode([token]).strip())
        return not_blank or ids

    def spans(self, prompt: Prompt) -> list[tuple[int, int]]:
        """Where each token is in the context. A start token's span is empty."""
        return self._encode(prompt.context)["offset_mapping"]

    def labels(self, prompt: Prompt) -> list[str]:
        """Each token's text. One that holds part of a character is labelled with all of it."""
        graphemes: list[regex.Match] = []  # For each code point, the whole character that has it.
        for match in regex.finditer(r"\X", prompt.context):
            graphemes.extend(match for _ in match.group())
        labels = []
        for token, (start, end) in zip(prompt.ids, self.spans(prompt), strict=True):
            if start < end:
                labels.append(prompt.context[graphemes[start].start() : graphemes[end - 1].end()])
            else:
                labels.append(self.label(token))
        return labels

    def label(self, token: int) -> str:
        """A token with no text around it to complete it."""
        text = self.model.tokenizer.decode([token])
        if "\ufffd" not in text:
            return text
        return text.replace("\ufffd", "").strip() or PART_OF_A_CHARACTER

    @property
    def _adds_start_token(self) -> bool:
        return True

    def _in_vocabulary(self, name: str, ids: list[int]) -> tuple[int, ...]:
        if not ids or max(ids) >= len(self.model.unembedding):
            raise InputError(f"{name} gives no tokens that the model has. Is its tokenizer right?")
        return tuple(ids)

    def _encode(self, text: str) -> dict:
        return self.model.tokenizer(
            text,
            add_special_tokens=self._adds_start_token,
            return_offsets_mapping=True,
            verbose=False,
        )


def checked_text(argument: str, value: Any) -> str:
    text = arguments.text(argument, value)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{argument} is far over the limit of {MAX_TOKENS:,} tokens.")
    if regex.search(r"\p{Cs}", text):
        raise InputError(f"{argument} holds half of a character, so it is not Unicode text.")
    return text
