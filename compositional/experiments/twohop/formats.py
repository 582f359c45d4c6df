"""The formats in which a user might ask, with no demonstrations."""

from dataclasses import dataclass

from compositional.models.pretrained.prompts import STYLES, Prompter


@dataclass(frozen=True, eq=False, repr=False)
class _Bare(Prompter):
    """Plain text, even for an instruction-tuned model."""

    @property
    def _chat(self) -> str:
        return ""


@dataclass(frozen=True, eq=False, repr=False)
class _Chat(Prompter):
    """A question, which with no demonstrations is the user's whole turn."""

    def _line(self, phrase: str) -> str:
        return f"What is {phrase}?"


def bare(prompter: Prompter) -> Prompter:
    """The prompter's own style, with nothing before it. An edit may be fitted on this one."""
    return _Bare(prompter.model, prompter.style, ())


def formats(prompter: Prompter) -> dict[str, Prompter]:
    """By name. Only an instruction-tuned model has "chat"."""
    found: dict[str, Prompter] = {f"bare {s}": _Bare(prompter.model, s, ()) for s in STYLES}
    chat = _Chat(prompter.model, "question", ())
    return found | ({"chat": chat} if chat.opening else {})
