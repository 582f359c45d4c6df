"""The default repair's fit, beside plain peft fine-tuning that corrects as many failures."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch
from peft import LoraConfig, get_peft_model

from benchmarks.measure import seconds
from compositional import Study
from compositional.core.hardware import Hardware
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.settings import settings_for
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

BATCH_SIZE, MOST_EPOCHS = 8, 12
IGNORED = -100  # transformers' label for a token that has no loss.


def run(hardware: Hardware, brief: bool) -> None:
    """Both times are the processor's, so use one thread. Ours may be read from the run cache."""
    settings = replace(settings_for("standard"), edits=10 if brief else 50)
    study = Study(scale=settings, device=hardware.device, dtype=hardware.dtype)
    rows = study.editors([("distill", settings.edits)])
    corrections = rows[rows["test"] == "correction"]
    ours = corrections["correct_after"].sum()
    failures = [case for case in study.known if case.chain.id in set(corrections["chain"])]
    print(f"\nCorrecting {len(failures)} failures")
    print(f"compositional: {ours} in {rows['seconds'].sum():.0f} s", flush=True)

    config = LoraConfig(r=16, lora_alpha=32, target_modules=["o_proj", "down_proj"])
    adapted = get_peft_model(study.model.network, config)
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-3)
    took = 0.0
    for epoch in range(1, MOST_EPOCHS + 1):
        random.Random(epoch).shuffle(failures)
        took += seconds(lambda: _epoch(study.prompter, failures, optimizer), hardware)
        theirs = _corrected(study.prompter, failures)
        print(f"plain peft, epoch {epoch}: {theirs} in {took:.0f} s", flush=True)
        if theirs >= ours:
            break


@torch.enable_grad()
def _epoch(prompter: Prompter, failures: Sequence[Case], optimizer: torch.optim.Optimizer) -> None:
    """Padded batches of the prompts as they were asked, with a loss on the answers alone."""
    network = prompter.model.network
    for start in range(0, len(failures), BATCH_SIZE):
        texts, labels = [], []
        for case in failures[start : start + BATCH_SIZE]:
            prompt = prompter.composed(case.chain)
            answer = prompter.answer(prompt, case.answer)
            texts.append([*prompt.ids, *answer])
            labels.append([*[IGNORED] * len(prompt.ids), *answer])
        optimizer.zero_grad()
        output = network(
            _padded(texts, 0, network.device), labels=_padded(labels, IGNORED, network.device)
        )
        output.loss.backward()
        optimizer.step()


def _padded(rows: Sequence[list[int]], filler: int, device: torch.device) -> torch.Tensor:
    longest = max(map(len, rows))
    return torch.tensor([row + [filler] * (longest - len(row)) for row in rows], device=device)


def _corrected(prompter: Prompter, failures: Sequence[Case]) -> int:
    prompts = sorted((prompter.composed(case.chain) for case in failures), key=lambda p: p.ids)
    queries = [Query(prompt.ids, generate=True, expected=prompt.expected) for prompt in prompts]
    responses = ask(prompter.model, queries)
    pairs = zip(prompts, responses, strict=True)
    return sum(bool(prompt.matched(response.output)) for prompt, response in pairs)
