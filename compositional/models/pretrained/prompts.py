"""Turn a chain into prompts, and find its parts among their tokens."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from compositional.data.chains import places
from compositional.data.chains.chain import Chain, Entity, Relation
from compositional.data.chains.demonstrations import BUILT_IN, Lines, is_question
from compositional.data.chains.places import Span
from compositional.errors import InputError
from compositional.models.pretrained.encoding import MAX_TOKENS, Encoder, Prompt

STYLES = ("cloze", "question")

_TODAY = datetime(2024, 7, 26)
_NOW = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_INSTRUCTION = "Continue with true facts. Keep each answer short."


@dataclass(frozen=True, eq=False, repr=False)
class Prompter(Encoder):
    """Writes the prompts for one model, in one style. A finished prompt is taken as it is."""

    style: str = "cloze"
    demonstrations: Lines | None = None  # None is the built-in ones, in that style.

    def hop(self, chain: Chain, number: int, wording: int = 0, prefix: str = "") -> Prompt:
        """One hop alone, counted from 0."""
        source, relation, text, target = chain.steps[number]
        if text and not (source and _reworded(relation, wording)):
            if number:
                name = places.find(text, chain.bridges[number - 1].names)
                return self._finished(text, target, prefix, name, name)
            described = places.find(text, [places.described_as(chain)])
            return self._finished(text, target, prefix, places.find(text, [source]), described)
        if not (source and relation.wordings):
            raise InputError(f"Chain {chain.id} has no prompt for hop {number + 1}.")
        phrase = relation.wording(wording)
        outer, inner = (phrase, "{}") if number else ("{}", phrase)  # The inner is the description.
        return self._written(outer, inner, source, target, prefix)

    def first_hop(self, chain: Chain, wording: int = 0) -> Prompt:
        return self.hop(chain, 0, wording)

    def guide(self, chain: Chain, wording: int = 0, prefix: str = "") -> Prompt:
        """The last hop, with its bridge named."""
        return self.hop(chain, chain.hops - 1, wording, prefix)

    def composed(self, chain: Chain, wording: int = 0, prefix: str = "") -> Prompt:
        text = chain.composed_prompt
        if text and not _reworded(chain.nested(chain.hops), wording):
            subject = places.find(text, [chain.subject])
            return self._finished(text, chain.answer, prefix, subject, places.description(chain))
        outer = chain.steps[-1].relation.wording(wording)
        inner = chain.nested(chain.hops - 1).wording(wording)
        return self._written(outer, inner, chain.subject, chain.answer, prefix)

    def partly_composed(self, chain: Chain, hops: int) -> Prompt | None:
        """The first hops of a longer chain together, which ask for a bridge. It needs phrases."""
        if hops >= chain.hops or not (inner := chain.nested(hops)).wordings:
            return None
        return self._written("{}", inner.wording(0), chain.subject, chain.bridges[hops - 1])

    def short_cut(self, chain: Chain) -> Prompt | None:
        """The last relation, applied straight to the subject. It needs a slot to put that in."""
        if chain.subject and (around := places.around_bridge(chain)):
            return self._finished(chain.subject.join(around), chain.answer)
        if chain.subject and (relation := chain.steps[-1].relation).wordings:
            return self._written(relation.wording(0), "{}", chain.subject, chain.answer)
        return None

    def answer(self, prompt: Prompt, text: str) -> tuple[int, ...]:
        """A reply to a question in the user's turn starts a line, with no space before it."""
        if prompt.context.endswith("\n") and not prompt.context.endswith(prompt.text):
            ids = self._encode(prompt.context + text.lstrip())["input_ids"]
            if tuple(ids[: len(prompt.ids)]) == prompt.ids:
                return self._in_vocabulary(repr(text), ids[len(prompt.ids) :])
        return super().answer(prompt, text)

    @cached_property
    def shown(self) -> Lines:
        """The demonstrations, each with its answer."""
        if self.demonstrations is None:
            return tuple(f"{self._line(phrase)} {answer}." for phrase, answer in BUILT_IN)
        return self.demonstrations

    @cached_property
    def opening(self) -> str:
        """What the model reads before every prompt."""
        return self._chat + "".join(f"{line}\n" for line in self.shown)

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
        return self._turn(_INSTRUCTION)

    def _turn(self, said: str) -> str:
        """The user's turn, and the start of the assistant's."""
        tokenizer = self.model.tokenizer
        # A template has two ways to put today in every prompt. Both get a fixed day.
        dated = _NOW.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template())
        opening = tokenizer.apply_chat_template(
            [{"role": "user", "content": said}],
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

    def _written(
        self, outer: str, inner: str, name: str, wanted: Entity, prefix: str = ""
    ) -> Prompt:
        (before, after), (inner_before, inner_after) = outer.split("{}"), inner.split("{}")
        text = self._line(before + inner_before + name + inner_after + after)
        # Counting back from the end finds the name even where it also occurs earlier.
        end = len(text) - len(after) - len(self._line("x").casefold().partition("x")[2])
        return self._prompt(text, wanted, prefix, end - len(inner_after), end)

    def _finished(
        self,
        text: str,
        wanted: Entity,
        prefix: str = "",
        subject: Span | None = None,
        description: Span | None = None,
    ) -> Prompt:
        subject_end = (subject or description or (0, 1))[1]
        description_end = description[1] if description else len(text)
        found = {"subject": subject, "description": description}
        prompt = self._prompt(text, wanted, prefix, subject_end, description_end)
        return replace(prompt, lacks=tuple(name for name, span in found.items() if not span))

    def _prompt(
        self, text: str, wanted: Entity, prefix: str, subject_end: int, description_end: int
    ) -> Prompt:
        context = f"{self.opening}{prefix} ".removesuffix("" if prefix else " ") + text
        if self._chat and not self.shown and is_question(text):
            # With no example of an answer, it would end its own turn at the question mark.
            context = self._turn(f"{prefix} {text}".lstrip())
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

        own = context.rindex(text)
        return Prompt(
            text,
            context,
            tuple(encoded["input_ids"]),
            start=holding(own),
            subject=holding(own + subject_end - 1),
            description=holding(own + description_end - 1),
            expected=wanted.names,
        )


def _reworded(relation: Relation, wording: int) -> bool:
    """A finished prompt is the usual wording. Noun phrases beside it can give the others."""
    return 0 < wording < len(relation.wordings)
