"""Draw outputs to label from those of generate.py: `draw.py pool.csv drawn.csv 34 33 33`.

A fact is either for tuning the rule or for testing it, whichever model was asked. What is written
holds no mark, and is shuffled, so that it can be labelled blind.
"""

import functools
import re
import subprocess
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import typer

SEED, RELEASE = 0, "540474f"
EACH = 100  # Outputs from each model.


def substring(output: str, names: list[str]) -> bool:
    return any(name.casefold() in output.casefold() for name in names)


def released(output: str, names: list[str]) -> bool:
    """The first release's mark. It cut an output short, unless that was spelling a name."""
    output = output.strip()
    spelt = max((len(name) for name in names if output.startswith(name)), default=0)
    end = re.compile(r"[\r\n]|(?<=\w\w\w)\.").search(output, spelt)
    return bool(_released_naming()(output[: end.start() if end else None], names))


@functools.cache
def _released_naming() -> Callable[[str, list[str]], str]:
    source = ["git", "show", f"{RELEASE}:compositional/twohop/matching.py"]
    module: dict[str, Any] = {}
    exec(subprocess.check_output(source, encoding="utf-8"), module)
    return module["naming"]


def marked(table: pd.DataFrame) -> pd.DataFrame:
    pairs = list(zip(table["output"], table["names"].str.split("|"), strict=True))
    return table.assign(**{f.__name__: [f(*p) for p in pairs] for f in (released, substring)})


def for_tuning(phrase: str) -> bool:
    return zlib.crc32(phrase.encode()) % 3 == 0


def _identity(table: pd.DataFrame) -> pd.Series:
    return table["output"].str.strip() + table["names"]


def draw(pool: Path, out: Path, disputed: list[int], seen: Path | None = None) -> None:
    """`disputed` is how many of each model's outputs the two simpler rules must differ on.

    No output of an earlier draw, `seen`, is drawn again for the same answer.
    """
    table = marked(pd.read_csv(pool, dtype=str, keep_default_na=False))
    table = table[~table["phrase"].map(for_tuning)]
    if seen:
        earlier = pd.read_csv(seen, dtype=str, keep_default_na=False)
        table = table[~_identity(table).isin(_identity(earlier))]
    parts = []
    for (_, own), count in zip(table.groupby("model", sort=False), disputed, strict=True):
        differ = own["released"] != own["substring"]
        parts.append(own[differ].sample(count, random_state=SEED))
        parts.append(own[~differ].sample(EACH - count, random_state=SEED))
    drawn = pd.concat(parts).sample(frac=1, random_state=SEED)
    drawn[["model", "prompt", "output", "names"]].to_csv(out, index=False)


if __name__ == "__main__":
    typer.run(draw)
