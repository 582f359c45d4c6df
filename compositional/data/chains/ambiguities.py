"""What in a user's row was read in one way, and may have been meant in another."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from compositional.data.chains import spans
from compositional.data.chains.chain import Chain
from compositional.data.chains.columns import PROMPTS
from compositional.data.chains.fields import Cells
from compositional.data.chains.layouts import Heading

# By what an ignored heading looks like, how to have it read.
_ADVICE = {
    r"alias": "Name it answer_aliases or bridge_aliases",
    r"prompt|hop.*question|question.*hop": (
        "To have it asked, name it first_hop_prompt, second_hop_prompt or composed_prompt"
    ),
    r"^(hop[\W_]*[34]|bridge[\W_]*[23]|(3rd|4th)[\W_]*hop|(2nd|3rd)[\W_]*bridge)$": (
        "A longer chain goes on with second_bridge and third_hop, then third_bridge and fourth_hop"
    ),
}
_OF_ITEMS = ("short_cut_prompt", "second_bridge_prompt", "third_bridge_prompt")  # As in items.csv.


def of_columns(record: Cells, found: Heading) -> Iterator[str]:
    for (heading, value), name in zip(record.items(), found.fields, strict=True):
        if not name and (advice := _advice(str(heading))):
            yield f"{heading!r} is passed over. {advice}"
        elif name.endswith("_aliases") and _may_be_a_list(value):
            yield (
                f"{name} is read as one name, since a name can hold a comma. Aliases are parted by"
                " a bar, as in USA|America"
            )


def of_prompts(chain: Chain) -> Iterator[str]:
    """A finished prompt is asked as it is, so a slip in one would pass for the model's fault."""
    if not any(getattr(chain, name) for name in PROMPTS):
        return
    steps = chain.steps
    targets = dict(zip(PROMPTS, (step.target for step in steps), strict=False))
    for name, target in (targets | {"composed_prompt": chain.answer}).items():
        text = getattr(chain, name)
        if re.search(r"\{(|subject|bridge)\}", text):
            yield f"{name} has a slot in braces, which is asked as it is. Write the name there"
        elif target.name and text.removesuffix(".").endswith(f" {target.name}"):
            yield f"{name} ends with its own answer. It should stop before that"
    last = steps[-1]
    only_composed = last.source in chain.composed_prompt and last.source not in last.prompt
    if last.prompt and only_composed and not spans.around_bridge(chain):
        yield (
            f"composed_prompt names the bridge, and {PROMPTS[chain.hops - 1]} does not. The two"
            " may be swapped"
        )


@functools.lru_cache(maxsize=1_000)  # Every row has the same headings.
def _advice(heading: str) -> str:
    found = (advice for like, advice in _ADVICE.items() if re.search(like, heading[:100].lower()))
    return "" if heading in _OF_ITEMS else next(found, "")


def _may_be_a_list(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(?=.*[,;] ?\D)[^|[][^|]*", value))
