"""Fresh probes, which tell what can still be read from a model's states.

A probe is a small model that learns to predict labels z from states x, scored on other tokens:

    R² = 1 − Σ (z − prediction)² / Σ (z − mean)²

>>> x = torch.randn(1000, 4, generator=torch.Generator().manual_seed(0)).double()
>>> probe(x, x[:, :1] > 0) > 0.5  # The sign of one feature can be read,
True
>>> probe(x[:, 1:], x[:, :1] > 0) < 0.02  # but not from the other features.
True
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN, STEPS, BATCH_SIZE = 64, 300, 256  # Of the MLP.


def probe(x: Tensor, labels: Tensor, *, linear: bool = True) -> float:
    """The R² of a fresh probe: fitted on each half of the tokens, and scored on the other.

    It is 1 where the labels can be read exactly, and about 0 where they cannot be read better
    than by their mean. x: [token, width], labels: [token, label].
    """
    fit = _ridge if linear else _mlp
    x_halves = x.tensor_split(2)
    z_halves = labels.to(x).tensor_split(2)
    error = total = 0.0
    for train, test in ((0, 1), (1, 0)):
        x_mean = x_halves[train].mean(0)
        z_mean = z_halves[train].mean(0)
        predict = fit(x_halves[train] - x_mean, z_halves[train] - z_mean)
        truth = z_halves[test] - z_mean
        prediction = predict(x_halves[test] - x_mean)
        error += float((truth - prediction).square().sum())
        total += float(truth.square().sum())
    return 1 - error / total if total else float("nan")


def probe_accuracy(x: Tensor, classes: Tensor, *, given: Tensor, folds: Tensor) -> float:
    """The accuracy of a fresh linear probe, by ridge regression. Every token is scored once.

    Of the four `folds`, two fit it, one chooses its penalty, and one is scored. A text's tokens are
    alike, so a penalty that was chosen on the fitted texts would overfit, and could hide a concept.

    It is told each token's `given` class, and reads the states for the rest. So with nothing to
    read, it names the commonest class among the tokens that have that given class.
    x: [token, width]. The others are [token].
    """
    # A few features are far larger than the rest, and would set the penalty.
    x = x / (x - x.mean(0)).square().mean(0).sqrt().clamp_min(1e-12)
    z = F.one_hot(classes).to(x)
    right = 0
    for train in (folds % 2 == 0, folds % 2 == 1):
        x_means, z_means = (_means_by(given, values, rows=train) for values in (x, z))
        x_centred = x - x_means
        fitted = x_centred[train]
        variances, axes = torch.linalg.eigh(fitted.T @ fitted)
        projected = axes.T @ (fitted.T @ (z - z_means)[train])  # [axis, class]
        unseen, baseline = x_centred[~train] @ axes, z_means[~train]
        guesses = [
            (baseline + unseen @ (projected / (variances + penalty)[:, None])).argmax(1)
            for penalty in _penalties(variances).flip(0)  # So a tie goes to the simplest probe.
        ]
        hits = torch.stack(guesses) == classes[~train]  # [penalty, token]
        for choosing in (folds[~train] < 2, folds[~train] >= 2):
            best = hits[:, choosing].sum(1).argmax()
            right += int(hits[best][~choosing].sum())
    return right / len(x)


def classify(x: Tensor, classes: Tensor, *, unseen: Tensor) -> Tensor:
    """The class of each unseen state, by linear discriminant analysis of `x`.

    x: [token, width], classes: [token], unseen: [other token, width].
    """
    names, index = classes.to(x.device).unique(return_inverse=True)
    sums = x.new_zeros(len(names), x.shape[1]).index_add_(0, index, x)
    means = sums / index.bincount()[:, None]  # [class, width]
    within_class = (x - means[index]).T.cov()
    within_class.diagonal().add_(1e-3 * x.var(0).mean())  # Erasure leaves it singular.
    weights = torch.linalg.solve(within_class, means.T)  # [width, class]
    scores = unseen @ weights - (means.T * weights).sum(0) / 2
    return names[scores.argmax(1)].cpu()


def _means_by(given: Tensor, values: Tensor, *, rows: Tensor) -> Tensor:
    """For each token, the mean over those of the `rows` that share its class, or else over all."""
    members = F.one_hot(given).to(values)[rows]  # [row, class]
    counts = members.sum(0)[:, None]
    means = torch.where(counts > 0, members.T @ values[rows] / counts, values[rows].mean(0))
    return means[given]


def _penalties(variances: Tensor) -> Tensor:
    """Those that ridge regression tries: [penalty, 1]."""
    return variances.mean() * torch.logspace(-4, 4, 17).to(variances)[:, None]


def _ridge(x: Tensor, z: Tensor) -> Callable[[Tensor], Tensor]:
    """Ridge regression, with the penalty chosen by generalized cross-validation.

    A probe that overfits scores below zero, which could hide a concept that survives.
    """
    variances, axes = torch.linalg.eigh(x.T @ x)
    projected = axes.T @ (x.T @ z)  # [axis, label]
    penalties = _penalties(variances)
    inverse = 1 / (variances + penalties)  # [penalty, axis]
    explained = (2 * inverse - variances * inverse**2) @ projected.square().sum(1)
    squared_error = z.square().sum() - explained  # [penalty]
    degrees_of_freedom = len(x) - 1 - (variances * inverse).sum(1)
    best = (squared_error / degrees_of_freedom**2).argmin()
    weights = axes @ (inverse[best, :, None] * projected)
    return lambda unseen: unseen @ weights


def _mlp(x: Tensor, z: Tensor) -> Callable[[Tensor], Tensor]:
    """One hidden layer, trained on the CPU for a fixed number of steps."""
    x_scale = x.std()
    z_scale = z.std().clamp_min(1e-9)
    inputs = (x / x_scale).float().cpu()
    targets = (z / z_scale).float().cpu()
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.random.default_generator.manual_seed(0)
        network = nn.Sequential(
            nn.Linear(x.shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, z.shape[1])
        )
        optimizer = torch.optim.AdamW(network.parameters(), lr=5e-3, weight_decay=1.0, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(
            optimizer, start_factor=1.0, end_factor=0.0, total_iters=STEPS
        )
        for rows in torch.randint(len(x), (STEPS, BATCH_SIZE)):
            optimizer.zero_grad()
            F.mse_loss(network(inputs[rows]), targets[rows]).backward()
            optimizer.step()
            schedule.step()
    network.requires_grad_(False)
    return lambda unseen: network((unseen / x_scale).float().cpu()).to(z) * z_scale
