"""How transformers compose: the methods behind the book.

The names in `__all__` are the public API. Each is imported on first use, so that what needs no
torch starts without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compositional.errors import InputError
    from compositional.grammar.corpus import Sizes, generate
    from compositional.grammar.parsing import parse
    from compositional.seq2seq.causal_analysis import scrub
    from compositional.seq2seq.generalization import generalize
    from compositional.seq2seq.runs import Run

__all__ = ["InputError", "Run", "Sizes", "generalize", "generate", "parse", "scrub"]

_HOMES = {
    "InputError": "errors",
    "Run": "seq2seq.runs",
    "Sizes": "grammar.corpus",
    "generalize": "seq2seq.generalization",
    "generate": "grammar.corpus",
    "parse": "grammar.parsing",
    "scrub": "seq2seq.causal_analysis",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
