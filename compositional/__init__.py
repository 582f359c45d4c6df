"""How transformers compose: the methods behind the book.

The names in `__all__` are the public API. Each is imported on first use, so that what needs no
torch starts without it.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compositional.api.compare import compare
    from compositional.api.diagnose import diagnose
    from compositional.api.generalize import generalize
    from compositional.api.load import load
    from compositional.api.repair import repair
    from compositional.api.scrub import scrub
    from compositional.errors import InputError
    from compositional.grammar.corpus import Sizes, generate
    from compositional.grammar.parsing import parse
    from compositional.seq2seq.experiments.runs import Run
    from compositional.seq2seq.methods.leace import leace
    from compositional.seq2seq.methods.masks import expected_l0, hard_concrete
    from compositional.twohop.data.chains import Chain
    from compositional.twohop.data.matching import is_right
    from compositional.twohop.data.reading import read_chains
    from compositional.twohop.experiments.study import Study

# In a notebook, transformers asks for widgets. We do without them, since they load from a network.
warnings.filterwarnings("ignore", "IProgress not found")

__all__ = [
    "Chain",
    "InputError",
    "Run",
    "Sizes",
    "Study",
    "compare",
    "diagnose",
    "expected_l0",
    "generalize",
    "generate",
    "hard_concrete",
    "is_right",
    "leace",
    "load",
    "parse",
    "read_chains",
    "repair",
    "scrub",
]

_HOMES = {
    "Chain": "twohop.data.chains",
    "InputError": "errors",
    "Run": "seq2seq.experiments.runs",
    "Sizes": "grammar.corpus",
    "Study": "twohop.experiments.study",
    "compare": "api.compare",
    "diagnose": "api.diagnose",
    "expected_l0": "seq2seq.methods.masks",
    "generalize": "api.generalize",
    "generate": "grammar.corpus",
    "hard_concrete": "seq2seq.methods.masks",
    "is_right": "twohop.data.matching",
    "leace": "seq2seq.methods.leace",
    "load": "api.load",
    "parse": "grammar.parsing",
    "read_chains": "twohop.data.reading",
    "repair": "api.repair",
    "scrub": "api.scrub",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
