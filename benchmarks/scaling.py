"""How cost grows with ten times the layers, and ten times the sentences, on untrained models."""

from dataclasses import replace
from functools import partial

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.measure import seconds
from compositional.core.hardware import Hardware
from compositional.data.chains.chain import built_in
from compositional.data.pairs.concepts import concepts
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq.settings import settings_for
from compositional.experiments.twohop import settings as part_one
from compositional.methods.patching import Failing, sweep
from compositional.methods.scrubbing import fit_erasers
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prompts import Prompter
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.training import untrained


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    def show(work: str, size: str, call: partial) -> None:
        print(f"{work:16}{size:>16}{min(seconds(call, hardware) for _ in range(3)):8.2f} s")

    print("The least of three runs")
    name, chain = part_one.settings_for("standard").model, built_in()[0]
    for depth in (4, 40):
        config = AutoConfig.from_pretrained(name, num_hidden_layers=depth)
        network = AutoModelForCausalLM.from_config(config, dtype=hardware.dtype)
        model = Model(network.eval().to(hardware.device), AutoTokenizer.from_pretrained(name), name)
        prompt, guide = Prompter(model).composed(chain), Prompter(model).guide(chain)
        show(
            "a sweep",
            f"{depth} layers",
            partial(sweep, model, [Failing(prompt, [guide], [9])], range(depth)),
        )
    settings = settings_for("standard")
    data = datasets("mt", None, settings)[0]
    translator = untrained(data.train, settings.architecture["mt"], 0).to(hardware.device)
    for count in (200, 2000):
        concept = concepts("pp-iobj", None, replace(settings, fitted=count))[0].fitted
        size = f"{len(concept.sentences)} sentences"
        show("scoring", f"{count} sentences", partial(exact_match, translator, data.test[:count]))
        show("fitting erasers", size, partial(fit_erasers, translator, concept))
