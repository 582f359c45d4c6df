"""Turn a chain into prompts, and find its parts among their tokens."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from compositional.errors import InputError
from compositional.twohop.data.chains import Chain, Entity
from compositional.twohop.model.encoding import MAX_TOKENS, Encoder, Prompt

STYLES = ("cloze", "question")

# They show the form of an answer. None shares an entity with the built-in chains.
_DEMONSTRATIONS = (
    ("the author of Walden", "Henry Thoreau"),
    ("the city that is home to the Registan", "Samarkand"),
    ("the capital of the country of Timbuktu", "Bamako"),
)
_TODAY = datetime(2024, 7, 26)
_NOW = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_INSTRUCTION = "Continue with true facts. Keep each answer short."


@dataclass(frozen=True, eq=False, repr=False)
class Prompter(Encoder):
    """Writes the prompts for one model, in one style."""

    style: str = "cloze"

    def first_hop(self, chain: Chain, wording: int = 0) -> Prompt:
        return self._prompt("{}", chain.first_hop.wording(wording), chain.subject, chain.bridge)

    def guide(self, chain: Chain, wording: int = 0, prefix: str = "") -> Prompt:
        """The second hop, with the bridge named."""
        outer = chain.second_hop.wording(wording)
        return self._prompt(outer, "{}", chain.bridge.name, chain.answer, prefix)

    def composed(self, chain: Chain, wording: int = 0, prefix: str = "") -> Prompt:
        outer, inner = chain.second_hop.wording(wording), chain.first_hop.wording(wording)
        return self._prompt(outer, inner, chain.subject, chain.answer, prefix)

    def short_cut(self, chain: Chain) -> Prompt:
        """The second relation, applied straight to the subject."""
        return self._prompt(chain.second_hop.wording(0), "{}", chain.subject, chain.answer)

    @cached_property
    def opening(self) -> str:
        """What the model reads before every prompt."""
        shown = (f"{self._line(phrase)} {answer}.\n" for phrase, answer in _DEMONSTRATIONS)
        return self._chat + "".join(shown)

    @cached_property
    def _chat(self) -> str:
        """The chat template's opening, for an instruction-tuned model."""
        tokenizer = self.model.tokenizer
        if not tokenizer.chat_template:
            return ""
        turns = [{"role": "user", "content": _INSTRUCTION}, {"role": "assistant", "content": "."}]
        # Some base models ship a template too, but only a tuned one stops where a turn ends.
        whole = tokenizer.apply_chat_template(turns, tokenize=False)
        if not self.model.stop_tokens & set(tokenizer.encode(whole, add_special_tokens=False)):
            return ""
        # A template has two ways to put today in every prompt. Both get a fixed day.
        dated = _NOW.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template())
        opening = tokenizer.apply_chat_template(
            turns[:1],
            chat_template=dated,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            date_string=_TODAY.strftime("%d %b %Y"),
        )
        # Some open a block for thinking even so. The prompt belongs after it.
        thinking = re.search(r"<(think|thinking|thought|reasoning)>\s*$", opening)
        return f"{opening}\n</{thinking[1]}>\n\n" if thinking else opening

    @property
    def _adds_start_token(self) -> bool:
        return not self._chat  # A template has its own.

    def _line(self, phrase: str) -> str:
        if self.style == "question":
            return f"Q: What is {phrase}?\nA:"
        return f"{phrase[:1].upper()}{phrase[1:]} is"

    def _prompt(
        self, outer: str, inner: str, name: str, wanted: Entity, prefix: str = ""
    ) -> Prompt:
        (before, after), (inner_before, inner_after) = outer.split("{}"), inner.split("{}")
        text = self._line(before + inner_before + name + inner_after + after)
        context = f"{self.opening}{prefix} ".removesuffix("" if prefix else " ") + text
        encoded = self._encode(context)
        limit = min(MAX_TOKENS, self.model.config.max_position_embeddings)
        if len(encoded["input_ids"]) > limit:
            raise InputError(
                f"The prompt {text[:60]!r}…, with its demonstrations, is over the limit of {limit}"
                f" tokens for {self.model.name}."
            )

        def holding(character: int) -> int:
            spans = enumerate(encoded["offset_mapping"])
            return max(at for at, (start, end) in spans if start <= character and start < end)

        # Counting back from the end finds the name even where it also occurs earlier.
        end = len(context) - len(after) - len(self._line("x").casefold().partition("x")[2]) - 1
        return Prompt(
            text,
            context,
            tuple(encoded["input_ids"]),
            start=holding(len(context) - len(text)),
            subject=holding(end - len(inner_after)),
            description=holding(end),
            expected=wanted.names,
        )
