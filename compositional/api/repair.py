"""Edit a user's model for its failures, and test that very edit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.api.invocation import invoke
from compositional.api.sample import sample_findings
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.formatting import counted
from compositional.core.hardware import Device, Dtype
from compositional.data.chains.demonstrations import Demonstrations
from compositional.data.chains.reading import Hops
from compositional.data.chains.sources import Chains
from compositional.experiments.twohop.edit_summaries import before_and_after
from compositional.experiments.twohop.line_ups import METHODS
from compositional.experiments.twohop.repair import repair_failures
from compositional.experiments.twohop.statistics import perplexity_change
from compositional.models.pretrained.adapter import adapter_files
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.model import Model

_NEEDS = {
    "paraphrase": 'it needs a subject, and a hop as a noun phrase, with another wording after "|"',
    "generalization": "it needs another fact about an edited bridge that the model knows, and"
    " whose composed prompt was not itself edited",
    "specificity": "it needs a prompt that was not edited",
    "format": 'it needs a subject, and a hop as a noun phrase, with another wording after "|"',
    "harm": "it needs another fact about an edited subject or bridge that the model knows",
}
_SITES = {"mlp_out": "the MLPs", "attn_out": "the attention"}


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """What `repair` did. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`repairs.csv`](formats.md#diagnoses-and-repairs).
    - `about`: the content of `repair.json`.
    - `further`: the rows of `further.csv`: the [tests](repair.md#tests) of formats and of harm.
    - `open_text`: the rows of `open_text.csv`: how text that begins with an edited subject goes on.
    """

    items: pd.DataFrame
    about: Record
    further: pd.DataFrame
    open_text: pd.DataFrame
    _model: Model
    _edit: Edit

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test: its accuracy `before`, that after as `estimate`, `low`, `high` and
        `n`, and the counts `mended` and `broken`.
        """
        return before_and_after(self.items)

    @property
    def further_table(self) -> pd.DataFrame:
        """The same for the tests of formats and of harm."""
        return before_and_after(self.further)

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

        return {name: Figure(gaps.before_and_after(t), t) for name, t in self._tables.items()}

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write adapter/, the three tables, report.html and repair.json, and any `figures`."""
        from compositional.display.report import repair as report

        folder, kinds, drawn = arguments.folder("folder", folder), formats(figures), self.figures
        charts = {name: figure.chart for name, figure in drawn.items()}
        shown = (self._tables, charts, self._prompts, self.open_text)
        page = report.page(self.about, self._findings(), *shown)
        files = {f"adapter/{n}": b for n, b in adapter_files(self._model, self._edit).items()}
        files |= {"repairs.csv": csv_bytes(self.items), "report.html": page.encode()}
        files |= {
            "further.csv": csv_bytes(self.further),
            "open_text.csv": csv_bytes(self.open_text),
        }
        files["repair.json"] = json_bytes(self.about)
        write_result(folder, files, drawn, kinds)

    @property
    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {"tests": self.table, "further_tests": self.further_table}
        return {name: table for name, table in tables.items() if len(table)}

    @property
    def _prompts(self) -> pd.DataFrame:
        return pd.concat([self.items, self.further]) if len(self.further) else self.items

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
        layers, site = ", ".join(map(str, done["layers"])), _SITES[self._edit.terms[0].site]
        found = [*_outcome(self._prompts), *found]
        found.append(
            f"Edited {done['edited']} of {asked} with {METHODS[done['method']].label}, in {site} of"
            f" layers {layers}."
        )
        if done["longer"]:
            found.append(f"Edited at their last bridge: {counted(done['longer'], 'longer chain')}.")
        if done["label_free"]:
            found.append(
                "The edit used no labels. Where a chain has none, the right answer is taken to be"
                " the model's own, asked a hop at a time."
            )
        for row in pd.concat(self._tables.values()).itertuples():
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
        if len(drift := self.open_text):
            changed = (drift["output_before"] != drift["output_after"]).sum()
            found.append(
                f"Open text that begins with an edited subject goes on differently for {changed} of"
                f" {len(drift)}, and diverges by {drift['divergence'].mean():.3f} nats a token."
            )
        missing = [test for test in _NEEDS if test not in set(self._prompts["test"])]
        explained = " ".join(done["left_out"])
        return found + [
            f"The {test} test could not be run: {_NEEDS[test]}."
            for test in missing
            if f"The {test} test was left out for every chain" not in explained
        ]

    def __repr__(self) -> str:
        left_out = self.about["left_out"]
        return "\n".join([f"{self.about['description']}.", *self._findings(), *left_out])


def _outcome(prompts: pd.DataFrame) -> list[str]:
    """What was mended, in which formats, and what was broken."""
    edited, reworded = (prompts[prompts["test"] == test] for test in ("correction", "format"))
    found = [
        f"Mended: {edited['correct_after'].sum()} of {counted(len(edited), 'failure')}, asked as"
        " they were edited."
    ]
    formats = [
        f"{name}, {rows['correct_after'].sum()} of {len(rows)} right"
        f" ({rows['correct_before'].sum()} before)"
        for name, rows in reworded.groupby("kind")
    ]
    if formats:
        found.append(f"In new words, with no demonstrations: {'; '.join(formats)}.")
    right = prompts[prompts["correct_before"] & (prompts["test"] != "correction")]
    if right.empty:
        return [*found, "Harm is unknown: no other prompt was right before, so none could break."]
    broken = (~right["correct_after"]).sum()
    return [*found, f"Broken: {broken} of {counted(len(right), 'prompt')} that had been right."]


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
    method: str = "creme_plus",
) -> Repair:
    """Fit one edit for every chain whose hops the model knows but fails to compose, and test it.

    The [`method`](repair.md#methods) is `creme_plus`, `creme_plus_v1`, `creme`, `lora` or `memit`.
    With `label_free`, the model's own answers to the two hops stand in for the bridge and the
    answer, and any labels serve only to score the tests. A longer chain is edited at its last
    bridge. The rest is as for `diagnose`.
    """
    label_free = arguments.flag("label_free", label_free)
    method = arguments.choice("method", method, METHODS)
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
        call.prompter,
        call.sample,
        call.given,
        METHODS[method],
        label_free,
        call.settings,
        call.seed,
    )
    about = call.about | {"label_free": label_free, "asked": len(call.sample)}
    about |= {"known": done.known, "edited": done.edited, "longer": done.longer}
    about |= {"left_out": done.left_out, "method": method}
    if done.edited:
        about["layers"] = sorted(term.layer for term in done.edit.terms)
        about["perplexity_tokens"] = int(done.prose["tokens"].sum())
        about["perplexity_change"] = perplexity_change(done.prose)
    return Repair(done.tests, about, done.further, done.open_text, call.prompter.model, done.edit)
