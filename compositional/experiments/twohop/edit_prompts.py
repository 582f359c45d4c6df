"""The ways of writing a prompt that an edit's fit and its tests have in common."""

from collections.abc import Iterable
from dataclasses import dataclass

from compositional.data.chains import spans
from compositional.data.chains.chain import NO_ENTITY, Chain, Entity, Relation
from compositional.data.chains.matching import normalize
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import STYLES, Prompter

TEST_PARAPHRASE = 1  # Of each relation's paraphrases, the number of the one that no fit sees.

PromptKey = tuple[str, bool]
PromptKeys = set[PromptKey]


def prompt_key(prompt: Prompt) -> PromptKey:
    """Its question, and whether anything comes before that.

    Its tokens would not do, since two chains may ask one question after different demonstrations.
    """
    return prompt.text, prompt.context != prompt.text


@dataclass(frozen=True, eq=False, repr=False)
class Framed(Prompter):
    """It sets each phrase in a frame. With no demonstrations, a question is a user's whole turn."""

    frame: str = ""  # With a slot. If it is empty, the style decides.
    chat: bool = False  # Whether an instruction-tuned model gets its chat template.

    @property
    def _chat(self) -> str:
        return super()._chat if self.chat else ""

    def _line(self, phrase: str) -> str:
        return self.frame.replace("{}", phrase) if self.frame else super()._line(phrase)


def zero_shot(prompter: Prompter) -> Prompter:
    """The prompter's own style, with nothing before it."""
    return Framed(prompter.model, prompter.style, demonstrations=())


def in_chat(prompter: Prompter, frame: str) -> Prompter | None:
    """Only an instruction-tuned model has it."""
    chat = Framed(prompter.model, "question", demonstrations=(), frame=frame, chat=True)
    return chat if chat.opening else None


def zero_shot_formats(prompter: Prompter) -> dict[str, Prompter]:
    """As a user might ask, by name in the tables. Only an instruction-tuned model has "chat"."""
    formats: dict[str, Prompter] = {
        f"bare {style}": Framed(prompter.model, style, demonstrations=()) for style in STYLES
    }
    if chat := in_chat(prompter, "What is {}?"):
        formats["chat"] = chat
    return formats


def fact_prompt(
    prompter: Prompter, name: str, relation: Relation, answer: Entity = NO_ENTITY, prefix: str = ""
) -> Prompt:
    """The prompt for one fact: the first hop of a chain whose second is never asked."""
    return prompter.hop(Chain(name, relation, answer, relation), 0, prefix=prefix)


def phrased(wording: str) -> Relation:
    return Relation(wording, (wording,))


def description(chain: Chain, paraphrase: int = 0) -> str:
    """The words that stand for the bridge, as "the author of Misery", or "" if none are known."""
    if chain.nested(1).wordings:
        return chain.first_hop.wording(paraphrase).replace("{}", chain.subject)
    words = spans.described_as(chain)
    return words[0].lower() + words[1:] if words.startswith("The ") else words


def writable(prompter: Prompter, texts: Iterable[str]) -> list[str]:
    """Those that the model has tokens for. One trained on an invented world knows few words."""
    return [text for text in texts if prompter.can_write([text.replace("{}", "")])]


def topic(chain: Chain) -> str:
    """What a chain is about: its subject, or its bridge if it has none."""
    return normalize(chain.subject or chain.bridge.name)


def description_key(chain: Chain) -> tuple[object, str]:
    """A value that is equal for chains that describe their bridges alike."""
    return spans.first_relation(chain), topic(chain)
