"""Edit a user's model for its failures with CREME+, and test that very edit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.api.invocation import invoke
from compositional.api.sample import sample_findings
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.hardware import Device, Dtype
from compositional.core.wording import counted
from compositional.twohop.data.demonstrations import Demonstrations
from compositional.twohop.data.reading import Hops
from compositional.twohop.data.sources import Chains
from compositional.twohop.experiments import summaries
from compositional.twohop.experiments.repair import repair_failures
from compositional.twohop.experiments.statistics import perplexity_change
from compositional.twohop.model.adapter import adapter_files
from compositional.twohop.model.edit import Edit
from compositional.twohop.model.pretrained import Model

_NEEDS = {
    "paraphrase": 'it needs a subject, and a hop as a noun phrase, with another wording after "|"',
    "generalization": "it needs another fact about an edited bridge that the model knows, and"
    " whose composed prompt was not itself edited",
    "specificity": "it needs a prompt that was not edited",
}


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """What `repair` did. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`repairs.csv`](formats.md#diagnoses-and-repairs).
    - `about`: the content of `repair.json`.
    """

    items: pd.DataFrame
    about: Record
    _model: Model
    _edit: Edit

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test: its accuracy `before`, that after as `estimate`, `low`, `high` and
        `n`, and the counts `mended` and `broken`.
        """
        return summaries.before_and_after(self.items)

    @property
    def model(self) -> Any:
        """The transformers model. It is edited only inside `applied()`."""
        return self._model.network

    @property
    def tokenizer(self) -> Any:
        """Its tokenizer."""
        return self._model.tokenizer

    def applied(self) -> Any:
        """A context in which `model` is edited. It always restores the weights.

        In bf16 they are rounded, as when peft merges an adapter.
        """
        return self._edit.applied(self._model)

    @property
    def figures(self) -> dict[str, Figure]:
        """Its [figures](commands.md#figures), by name."""
        from compositional.display.charts import gaps

        table = self.table
        return {"tests": Figure(gaps.before_and_after(table), table)} if len(table) else {}

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write adapter/, repairs.csv, report.html and repair.json, and any `figures`."""
        from compositional.display.report import repair as report

        folder, kinds, drawn = arguments.folder("folder", folder), formats(figures), self.figures
        charts = {name: figure.chart for name, figure in drawn.items()}
        page = report.page(self.about, self._findings(), self.table, self.items, charts)
        files = {f"adapter/{n}": b for n, b in adapter_files(self._model, self._edit).items()}
        files |= {"repairs.csv": csv_bytes(self.items), "report.html": page.encode()}
        files["repair.json"] = json_bytes(self.about)
        write_result(folder, files, drawn, kinds)

    def _findings(self) -> list[str]:
        done, asked = self.about, counted(self.about["asked"], "chain")
        found = sample_findings(done, done["asked"])
        if not done["edited"]:
            return [
                *found,
                f"There is nothing to repair: the model knows the hops of {done['known']} of"
                f" {asked}, and fails to compose none of those. The adapter changes nothing, and no"
                " test was run.",
            ]
        layers = ", ".join(map(str, done["layers"]))
        found.append(f"Edited {done['edited']} of {asked}, in the MLPs of layers {layers}.")
        if done["longer"]:
            found.append(f"Edited at their last bridge: {counted(done['longer'], 'longer chain')}.")
        if done["label_free"]:
            found.append(
                "The edit used no labels. Where a chain has none, the right answer is taken to be"
                " the model's own, asked a hop at a time."
            )
        for row in self.table.itertuples():
            name = f"{row.test}, {row.kind}".removesuffix(", ")
            found.append(
                f"{name}: {row.before:.0%} of {row.n} right before, and {row.estimate:.0%} after"
                f" ({_changes(row)})."
            )
            if row.test == "generalization" and row.before == 1:
                found.append(
                    "No gain could show on that test: every sibling was right already. One that"
                    " is a failure in the file is edited itself, and so is not scored."
                )
        found.append(
            f"Perplexity on {done['perplexity_tokens']} tokens of ordinary prose:"
            f" {done['perplexity_change']:+.2%}."
        )
        missing = [test for test in _NEEDS if test not in set(self.items["test"])]
        explained = " ".join(done["left_out"])
        return found + [
            f"The {test} test could not be run: {_NEEDS[test]}."
            for test in missing
            if f"The {test} test was left out for every chain" not in explained
        ]

    def __repr__(self) -> str:
        left_out = self.about["left_out"]
        return "\n".join([f"{self.about['description']}.", *self._findings(), *left_out])


def _changes(test: Any) -> str:
    """Only a wrong prompt can be mended, and only a right one broken."""
    right = round(test.before * test.n)
    counts = {"mended": (test.mended, test.n - right), "broken": (test.broken, right)}
    return ", ".join(f"{n} of {could} {what}" for what, (n, could) in counts.items() if could)


def repair(
    chains: Chains = None,
    *,
    model: Any = None,
    limit: int | None = None,
    label_free: bool = False,
    style: str = "cloze",
    scale: str | None = None,
    seed: int = 0,
    device: Device = "auto",
    tokenizer: Any = None,
    dtype: Dtype = "auto",
    hops: Hops = 2,
    demonstrations: Demonstrations = "built-in",
) -> Repair:
    """Fit one edit for every chain whose hops the model knows but fails to compose, and test it.

    The edit is [CREME+](twohop.md#creme). With `label_free`, the model's own answers to the two
    hops stand in for the bridge and the answer, and any labels serve only to score the tests. A
    longer chain is edited at its last bridge. The rest is as for `diagnose`.
    """
    label_free = arguments.flag("label_free", label_free)
    call = invoke(
        "repair",
        chains,
        model=model,
        tokenizer=tokenizer,
        limit=limit,
        style=style,
        scale=scale,
        seed=seed,
        device=device,
        dtype=dtype,
        hops=hops,
        demonstrations=demonstrations,
        labelled=not label_free,
    )
    done = repair_failures(
        call.prompter, call.sample, call.given, label_free, call.settings, call.seed
    )
    about = call.about | {"label_free": label_free, "asked": len(call.sample)}
    about |= {"known": done.known, "edited": done.edited, "longer": done.longer}
    about["left_out"] = done.left_out
    if done.edited:
        about["layers"] = sorted(term.layer for term in done.edit.terms)
        about["perplexity_tokens"] = int(done.prose["tokens"].sum())
        about["perplexity_change"] = perplexity_change(done.prose)
    return Repair(done.tests, about, call.prompter.model, done.edit)
