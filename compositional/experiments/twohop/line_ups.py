"""The editors that put many failures in one adapter, by their names in the tables."""

import functools
from dataclasses import replace

from compositional.experiments.twohop.baselines import Lora, Memit
from compositional.experiments.twohop.editors import CREME, CREME_PLUS, CremePlus, Editor
from compositional.methods.common.whitening import Weights
from compositional.methods.creme_plus import Recipe

# The first release's recipe, with every setting spelt out, so that it stays as it was.
_FIRST = Recipe(ridge=0.5, last_ridge=0.1, weights=Weights(focus=10, shrinkage=0.1), together=50)
_CREME_PLUS_V1 = CremePlus("CREME+, version 1", recipe=_FIRST, bare=False, hold=False, anchor=0.2)
_WHITENED_CREME = replace(
    _CREME_PLUS_V1,
    label="CREME, whitened and joint",
    role="variant",
    recipe=replace(_FIRST, positions=("last",), site="attn_out", stream=False),
    wordings=(0,),
    anchor=0,
)

# What `repair` offers. The first is its default.
METHODS: dict[str, Editor] = {
    "creme_plus": CREME_PLUS,
    "creme_plus_v1": _CREME_PLUS_V1,
    "creme": CREME,
    "lora": Lora("LoRA fine-tuning"),
    "memit": Memit("MEMIT"),
}
_variant = functools.partial(CremePlus, role="variant")
_AT_THE_DESCRIPTION = Recipe(positions=("description",))
# `Study.editors` also offers CREME+ less each of its parts, and two controls.
TOGETHER: dict[str, Editor] = METHODS | {
    "creme_whitened": _WHITENED_CREME,
    "no_hold": _variant("with nothing held", hold=False),
    "one_format": _variant("with one format", bare=False),
    "label_free": _variant("with its own bridges", label_free=True),
    "one_wording": _variant("with one wording", wordings=(0,)),
    "no_anchor": _variant("no first-hop anchor", anchor=0),
    "unwhitened": _variant("not whitened", recipe=Recipe(whitened=False)),
    "separate": _variant("not solved together", recipe=Recipe(joint=False)),
    "site_only": _variant("aimed at the MLP's output", recipe=Recipe(stream=False)),
    "description_only": _variant("at the description only", recipe=_AT_THE_DESCRIPTION),
    "last_only": _variant("at the last token only", recipe=Recipe(positions=("last",))),
    "wrong_bridge": CremePlus(
        "a wrong bridge", "control", recipe=_AT_THE_DESCRIPTION, wrong_bridge=True
    ),
    "answer_injection": replace(
        _WHITENED_CREME, label="the planted answer", role="control", planted=True
    ),
}
MAIN = ("creme", "creme_plus", "answer_injection")  # Those that `Study.editors` tries by default.
