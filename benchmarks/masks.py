"""Mask training against the plain loop: the time for a sentence, and the time to an accuracy."""

import random
from dataclasses import replace
from functools import partial

from benchmarks.measure import Contender, cold, race, seconds
from benchmarks.plain import BATCH_SIZE, PlainGates, checked_copy
from compositional.core.hardware import Hardware, seeded
from compositional.data.pairs.datasets import Dataset, datasets
from compositional.experiments.seq2seq.base_models import base_model
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.subnetworks import subnetwork
from compositional.methods.masks import Check, Probing, find_mask
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import batches, untrained

STEPS, PLAIN_STEPS = 32, 2  # In a round.
# The plain loop's settings at the authors' batch size. At a rate of 0.4 it loses too much on
# `dev`. At the authors' rate, 5e-4, it takes thousands of steps to shut a gate.
TUNED = Probing(steps=30, batch_size=BATCH_SIZE, rate=0.3, check_every=1, momentum=0.0)


def run(hardware: Hardware, brief: bool) -> None:
    settings = settings_for("standard")
    for data in _datasets(settings):
        _race(data, settings, hardware, rounds=3 if brief else 5)


def to_accuracy(hardware: Hardware, brief: bool) -> None:
    """The base models come from the cache, and are trained first if it lacks them."""
    settings = settings_for("standard")
    for data in _datasets(settings):
        size, schedule = settings.architecture[data.task], settings.training[data.task]
        model = base_model(data.train, size, schedule, 0, hardware)
        for seed in range(1 if brief else 3):
            _race_to_goal(model, data, settings.probing, seed, hardware)


def _datasets(settings: Settings) -> list[Dataset]:
    return [data for data in datasets(None, None, settings) if data.pattern == "pp-iobj"]


def _race(data: Dataset, settings: Settings, hardware: Hardware, rounds: int) -> None:
    size = settings.architecture[data.task]
    probing = replace(settings.probing, steps=STEPS, patience=None)
    pairs = data.gen_train[:2000]
    model = untrained(data.train[:4000], size, 0).requires_grad_(False).to(hardware.device)
    gates = PlainGates(checked_copy(model, pairs[:64], hardware), model, TUNED)

    def ours(seed: int) -> None:
        """The real entry point, with its set-up and its write to the cache."""
        cold(subnetwork, model, pairs, {}, probing, seed, hardware)

    def theirs(seed: int) -> None:
        rng = random.Random(seed)
        for _ in range(PLAIN_STEPS):
            gates.step(rng.sample(pairs, BATCH_SIZE))

    contenders = [
        Contender("compositional", ours, STEPS * probing.batch_size / 1000),
        Contender("nn.Transformer", theirs, PLAIN_STEPS * BATCH_SIZE / 1000),
    ]
    title = f"Mask training, {data.task}, width {size.width}"
    race(title, "1,000 sentences", contenders, rounds, hardware)


def _race_to_goal(
    model: Transformer, data: Dataset, probing: Probing, seed: int, hardware: Hardware
) -> None:
    """The goal is half the base model's errors on `gen`, with `dev` inside the tolerance.

    The checks are off the clock, since all are scored by the same code.
    """
    validation = {"dev": data.dev, "gen": data.gen_dev}
    history = find_mask(model, data.gen_train, validation, probing, seed, hardware).history
    goal = {"dev": history[0]["dev"] - probing.tolerance, "gen": (1 + history[0]["gen"]) / 2}
    print(f"\nTime to {goal['gen']:.1%} on gen with {goal['dev']:.1%} on dev,", end=" ")
    print(f"{data.task}, seed {seed}")
    reached = next((check for check in history if _meets(check, goal)), None)
    if reached is None:
        print("compositional does not reach it.")
        return

    # The same seed takes the same steps, and this time no check is scored.
    shortened = replace(probing, steps=int(reached["step"]), patience=None)
    ours = seconds(
        partial(cold, subnetwork, model, data.gen_train, {}, shortened, seed, hardware), hardware
    )
    results = [("compositional", probing, reached, ours)]
    for settings in (TUNED, probing):
        with seeded(seed, hardware.device):
            check, took = _plain_to_goal(model, data, settings, goal, seed, hardware)
        results.append(("nn.Transformer", settings, check, took))

    print(f"{'':16} batch  rate  step     dev     gen  seconds   ratio")
    for name, settings, check, took in results:
        ratio = f"{took / ours:6.1f}×" if _meets(check, goal) else " missed"
        print(f"{name:16}{settings.batch_size:6}{settings.rate:6}{check['step']:6}", end="")
        print(f"{check['dev']:8.1%}{check['gen']:8.1%}{took:9.1f} {ratio}", flush=True)


def _plain_to_goal(
    model: Transformer, data: Dataset, settings: Probing, goal: Check, seed: int, hardware: Hardware
) -> tuple[Check, float]:
    """The first check that meets the goal, or else the last, and the seconds of steps before it."""
    gates = PlainGates(checked_copy(model, data.gen_train[:64], hardware), model, settings)
    took = 0.0
    stream = batches(data.gen_train, settings.batch_size, seed, range(settings.steps))
    for step, batch in enumerate(stream, 1):
        took += seconds(partial(gates.step, batch), hardware)
        if step % settings.check_every == 0 or step == settings.steps:
            with gates.mask().applied(model), hardware.autocast():
                dev, gen = (exact_match(model, pairs) for pairs in (data.dev, data.gen_dev))
            check = {
                "step": step,
                "dev": float(dev.double().mean()),
                "gen": float(gen.double().mean()),
            }
            if _meets(check, goal):
                break
    return check, took


def _meets(check: Check, goal: Check) -> bool:
    return all(check[name] >= least - 1e-9 for name, least in goal.items())
