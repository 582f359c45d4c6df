"""Edit a user's model for its failures, and test that very edit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.api.invocation import invoke
from compositional.api.repair_summary import details, verdict
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.hardware import Device, Dtype
from compositional.core.modes import usual_modes
from compositional.core.outputs import Output
from compositional.core.progress import say
from compositional.data.chains.demonstrations import Demonstrations
from compositional.data.chains.reading import Hops
from compositional.data.chains.sources import Chains
from compositional.errors import InputError
from compositional.experiments.twohop.editors import editors_for
from compositional.experiments.twohop.repair import Repaired, by_test, repair_failures
from compositional.experiments.twohop.skipped import Skipped
from compositional.experiments.twohop.statistics import perplexity_change
from compositional.models.pretrained.adapter import adapter_files
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.model import Model

_CHANGE = ["prompt", "output_before", "output_after"]


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """What `repair` did. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`repairs.csv`](formats.md#diagnoses-and-repairs).
    - `about`: the content of `repair.json`.
    - `further`: the rows of `further.csv`: the [tests](repair.md#tests) of formats, of harm and of
      planting.
    - `open_text`: the rows of `open_text.csv`: how text that begins with an edited subject goes on.
    """

    items: pd.DataFrame
    about: Record
    further: pd.DataFrame
    open_text: pd.DataFrame
    _model: Model
    _edit: Edit
    _skipped: list[Skipped]
    _inputs: tuple[Path, ...] = ()

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test: its accuracy `before`, that after as `estimate`, `low`, `high` and
        `n`, and the counts `mended` (fixed) and `broken`.
        """
        return by_test(self.items)

    @property
    def further_table(self) -> pd.DataFrame:
        """The same for the tests of formats, of harm and of planting."""
        return by_test(self.further)

    @property
    def refused(self) -> bool:
        """Whether the edit does [too much harm](repair.md#the-check-for-harm) to be saved."""
        return self.about["refused"]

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

        tables = self._tables.items()
        return {name: Figure(gaps.before_and_after(table), table) for name, table in tables}

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write adapter/, the three tables, report.html and repair.json, and any `figures`.

        There is no adapter if there was nothing to repair, or if the edit is `refused`. A folder
        that has an earlier adapter is then left as it is, with an error.
        """
        from compositional.display.report import repair as report

        output = Output(folder, "repair", inputs=self._inputs)
        output.check()
        extensions = formats(figures)
        files = {
            "repairs.csv": csv_bytes(self.items),
            "further.csv": csv_bytes(self.further),
            "open_text.csv": csv_bytes(self.open_text),
            "repair.json": json_bytes(self.about),
        }
        if self.about["edited"] and not self.refused:
            adapter = adapter_files(self._model, self._edit)
            files |= {f"adapter/{name}": content for name, content in adapter.items()}
        elif any(output.folder.glob("adapter/adapter_*")):
            why = "The edit does too much harm" if self.refused else "There is nothing to repair"
            raise InputError(
                f"{why}, so {output.folder} keeps its earlier adapter and report. Nothing was"
                " written. For this run's report, choose a new or empty folder."
            )

        def page(charts: dict[str, Any]) -> str:
            return report.page(
                self.about,
                verdict(self.about, self._prompts),
                details=self._details(),
                tests=self._tables,
                charts=charts,
                items=self._prompts,
                open_text=self.open_text,
            )

        write_result(
            output, files, report=page, figures=lambda: self.figures, extensions=extensions
        )
        if self.refused:
            say("No adapter was written, because the edit does too much harm. See report.html.")

    @property
    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {"tests": self.table, "further_tests": self.further_table}
        return {name: table for name, table in tables.items() if len(table)}

    @property
    def _prompts(self) -> pd.DataFrame:
        return (
            pd.concat([self.items, self.further], ignore_index=True)
            if len(self.further)
            else self.items
        )

    def _details(self) -> list[str]:
        return details(self.about, self._prompts, open_text=self.open_text, skipped=self._skipped)

    def __repr__(self) -> str:
        opening = [f"{self.about['description']}.", *verdict(self.about, self._prompts)]
        return "\n".join([*opening, "", *self._details(), *self.about["left_out"]])


@usual_modes()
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
    demonstrations: Demonstrations = "auto",
    method: str = "distill",
) -> Repair:
    """Fit one edit for every chain whose hops the model knows but fails to compose, and test it.

    The [`method`](repair.md#methods) is `distill`, `creme` or `lora`. A chain whose edit does harm
    is left out, and an edit that still does too much is `refused`.

    With `label_free`, the model's own answers to the two hops stand in for the bridge and the
    answer, and any labels serve only to score the tests. A longer chain is edited at its last
    bridge. The rest is as for `diagnose`.
    """
    label_free = arguments.flag("label_free", label_free)
    editors = editors_for("repair")
    method = arguments.choice("method", method, editors)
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
        facts=call.given,
        editor=editors[method],
        label_free=label_free,
        settings=call.settings,
        seed=call.seed,
    )
    about = call.about | {
        "label_free": label_free,
        "asked": len(call.sample),
        "known": done.known,
        "failures": len(done.failures),
        "edited": len(done.edited),
        "longer": sum(bool(case.earlier) for case in done.edited),
        "left_out": [each.sentence for each in done.skipped],
        "method": method,
        "refused": bool(done.failures) and not done.is_safe,
    }
    if done.failures:
        about["layers"] = sorted({term.layer for term in done.edit.terms})
        about |= _harm(done)
    if len(done.prose):
        about["perplexity_tokens"] = int(done.prose["tokens"].sum())
        about["perplexity_change"] = perplexity_change(done.prose)
    return Repair(
        items=done.tests,
        about=about,
        further=done.further,
        open_text=done.open_text,
        _model=call.prompter.model,
        _edit=done.edit,
        _skipped=done.skipped,
        _inputs=call.inputs,
    )


def _harm(done: Repaired) -> Record:
    """What the check for harm found, for `repair.json`."""
    assert done.check is not None
    harmful = [
        {
            "chain": case.chain.id,
            "subject": case.chain.subject,
            "bridge": case.chain.bridge.name,
            **row[_CHANGE].to_dict(),
        }
        for case, row in done.harmful
    ]
    check = {
        "tests": done.check.counts.to_dict("index"),
        "broken": done.check.rows.loc[done.check.rows["broken"], _CHANGE].to_dict("records"),
        "perplexity_change": done.check.perplexity_change,
    }
    return {"harmful": harmful, "harm_check": check}
