"""What the calls of a loaded model share: checks that turn arguments into tokens and layers."""

import re
from collections.abc import Sequence
from typing import Any

from compositional.core import arguments
from compositional.errors import InputError
from compositional.experiments.twohop import single_prompt
from compositional.methods.patching import Failing
from compositional.models.pretrained.encoding import MAX_TOKENS, Encoder, Prompt, checked_text
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.scoring import MAX_NEW_TOKENS, Ids

MAX_NAMES = 200


class CheckedModel(Model):
    """Each group of calls builds on this."""

    def _layers(self, layers: Any) -> list[int]:
        if layers is None:
            return list(range(len(self.layers)))
        return [self.checked_layer(number, "layers") for number in _numbers("layers", layers)]

    def _checked_max_tokens(self, max_tokens: int, prompt: Prompt) -> int:
        room = self.config.max_position_embeddings - prompt.last
        return arguments.whole_number("max_tokens", max_tokens, 1, min(room, MAX_TOKENS))

    def _check_known(self, names: Sequence[str]) -> None:
        """All the names that a tokenizer lacks share one token, so no result could be theirs."""
        for name in names:
            if not Encoder(self).can_write([name]):
                raise InputError(f"{self.name} has no tokens for {name!r}, only its unknown token.")

    def _with_answers(
        self, text: str, answers: Sequence[str], *, argument: str
    ) -> tuple[Prompt, list[Ids]]:
        """The prompt and each answer's tokens, which must fit the model's context together."""
        self._check_known(answers)
        encoder = Encoder(self)
        prompt = encoder.typed(text)
        for answer in answers:
            encoder.typed(encoder.joined(prompt.text, answer), f"text, with {argument},")
        return prompt, [encoder.answer(prompt, answer) for answer in answers]

    def _compared(self, text: str, answer: str, versus: str | None) -> tuple[Prompt, Ids, Ids]:
        """The prompt, the answer's tokens, and those of `versus`, which may be none."""
        prompt, [tokens] = self._with_answers(
            text, [checked_name("answer", answer)], argument="answer"
        )
        if versus is None:
            return prompt, tokens, ()
        _, [others] = self._with_answers(text, [checked_name("versus", versus)], argument="versus")
        if others == tokens:
            raise InputError(f"versus has the same tokens as the answer, {answer!r}.")
        return prompt, tokens, others

    def _guided(
        self, text: str, guide: str, answer: str | None, versus: str | None
    ) -> tuple[Failing, str]:
        """The run to patch, and its answer, which by default is the model's own to the guide."""
        encoder = Encoder(self)
        if answer is None:
            guide_prompt = encoder.typed(guide, "guide", room=MAX_NEW_TOKENS)
            answer = single_prompt.own_answer(encoder, guide_prompt)
        else:
            guide_prompt = encoder.typed(guide, "guide")
        prompt, tokens, versus_tokens = self._compared(text, answer, versus)
        return Failing(prompt, guides=[guide_prompt], answer=tokens, versus=versus_tokens), answer

    def _span(self, argument: str, value: int | str, prompt: Prompt) -> range:
        """One position, or those of some words, where they last occur in the text."""
        if not isinstance(value, str):
            position = _position(argument, value, prompt)
            return range(position, position + 1)
        words = re.escape(checked_name(argument, value))
        # "It" is not meant to be found in "Italy", but some scripts have no spaces between words.
        whole_words = list(re.finditer(rf"(?<!\w){words}(?!\w)", prompt.text))
        matches = whole_words or list(re.finditer(words, prompt.text))
        start, end = matches[-1].span() if matches else (0, 0)
        spans = enumerate(Encoder(self).spans(prompt))  # A start token's is empty.
        inside = [position for position, (a, b) in spans if max(a, start) < min(b, end)]
        if not inside:
            raise arguments.refusal(argument, "a position, or words that are in the text", value)
        return range(inside[0], inside[-1] + 1)


def checked_name(argument: str, value: Any) -> str:
    return checked_text(argument, value).strip()


def checked_names(argument: str, value: Any) -> list[str]:
    """One string or several, each as it was given, and once."""
    names = [value] if isinstance(value, str) else arguments.listed(argument, value, "strings")
    if len(names) > MAX_NAMES:
        raise InputError(f"{argument} has {len(names):,} strings, and the limit is {MAX_NAMES}.")
    return list(dict.fromkeys(checked_text(f"Each of {argument}", name) for name in names))


def held_out_share(value: Any) -> float:
    share = arguments.real_number("held_out", value)
    if not 0 < share < 1:
        raise arguments.refusal("held_out", "a share between 0 and 1", value)
    return share


def _numbers(argument: str, value: Any) -> list[Any]:
    """One number, or several."""
    if not hasattr(value, "__iter__"):
        return [value]
    numbers = arguments.listed(argument, value, "numbers")
    if not numbers:
        raise InputError(f"{argument} is empty. Give at least one.")
    return numbers


def checked_positions(value: Any, prompt: Prompt) -> list[int]:
    return sorted({_position("positions", each, prompt) for each in _numbers("positions", value)})


def paired_positions(value: Any, run: Failing) -> list[int]:
    """Positions at which the guide has a token, when the two are paired from their ends."""
    positions = checked_positions(value, run.prompt)
    first = len(run.prompt.ids) - len(run.guides[0].ids)
    if positions[0] < first:
        raise InputError(f"positions before {first} have no token of the guide to pair with.")
    return positions


def _position(argument: str, value: Any, prompt: Prompt) -> int:
    """A negative one counts from the end."""
    position = arguments.whole_number(argument, value, -len(prompt.ids), prompt.last)
    return position % len(prompt.ids)
