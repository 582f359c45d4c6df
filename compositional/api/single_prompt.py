"""What `lens`, `patch` and `steer` give. Each holds a tidy table, and draws itself in a notebook.

The display layer is imported only to draw, so a script that wants the table needs no Altair.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from compositional.api.figures import Figure
from compositional.errors import InputError

if TYPE_CHECKING:
    from altair import FacetChart

DRAWN_TOKENS, DRAWN_NAMES = 40, 6


@dataclass(frozen=True, eq=False, repr=False)
class _Reading:
    table: pd.DataFrame

    def __post_init__(self) -> None:
        if not np.isfinite(self.table.select_dtypes("number")).all(axis=None):
            raise InputError("The model gave numbers that are not finite. Try dtype='float32'.")

    def __repr__(self) -> str:
        return repr(self.table)


class _Charted(_Reading, ABC):
    @property
    @abstractmethod
    def chart(self) -> "FacetChart": ...

    def save(self, path: str | Path) -> None:
        """Write the chart as `NAME.svg`, `NAME.pdf` or `NAME.png`, with `NAME_data.csv`."""
        Figure(self.chart, self.table).save(path)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return Figure(self.chart, self.table)._repr_mimebundle_()


@dataclass(frozen=True, eq=False, repr=False)
class LensReading(_Charted):
    """What `lens` read. `table` has a row for each `layer`, `position` and `target`.

    - `token`: the text's token there. One that holds part of a character shows all of it.
    - `target`: the name as given.
    - `score`: higher is better. It is a cosine for the kinds `jacobian` and `names`.

    The kinds `logit` and `patchscopes` rank the vocabulary, and have more:

    - `read_as`: the name's first token, which stands for it. Names that share it score the same.
    - `score` is that token's log-probability, and `logit` is before the softmax.
    - `rank`: its place in the vocabulary, where 1 is the top, and `top`: the token that is there.
    """

    @property
    def chart(self) -> "FacetChart":
        """An Altair chart of the ranks, or else scores, of the first 6 names and last 40 tokens."""
        from compositional.display.charts import lens

        positions = self.table["position"]
        rows = self.table[positions > positions.max() - DRAWN_TOKENS]
        titles = rows["target"]
        if "read_as" in rows:  # A panel says which token it follows, if that is not the whole name.
            token = rows["read_as"].str.strip()
            titles = titles.where(token == titles, titles + " (by “" + token + "”)")
        drawn = list(titles.unique()[:DRAWN_NAMES])
        return lens.picture(rows.assign(target=titles)[titles.isin(drawn)], drawn)


@dataclass(frozen=True, eq=False, repr=False)
class Patching(_Charted):
    """What `patch` found for `answer`. `table` has a row for each `site`, `position` and `layer`.

    - `token`: the text's token there, and `source`: the guide's, whose state it received.
    - `before` and `after`: the answer's probability without the patch and with it.
    - `gain`: their difference, as a share.
    """

    answer: str

    @property
    def chart(self) -> "FacetChart":
        """An Altair chart of the gains."""
        from compositional.display.charts import patching

        return patching.gains(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Steering(_Reading):
    """What `steer` did. `table` has the `output` in each `condition`: `before` and `after`.

    With `track`, it has a row for each `target` too, with its `probability`.
    """

    @property
    def before(self) -> str:
        """The greedy continuation with no steering."""
        return self.table["output"].iloc[0]

    @property
    def after(self) -> str:
        """The same, with steering."""
        return self.table["output"].iloc[-1]

    def _repr_html_(self) -> str:
        from compositional.display import tables

        return tables.table(self.table).data
