"""A step of the paper's dense configuration, beside the same objective in plain GPyTorch."""

import math

import gpytorch
import numpy as np
import torch
from torch import nn

from benchmarks.harness import ROOT, best_seconds, print_table
from npga.inputs.sources import from_arrays
from npga.machine import keep_freed_memory
from npga.training.config import Recipe, read_config
from npga.training.data.loading import load_dataset
from npga.training.data.rows import Split
from npga.training.fit.loop import fit
from npga.training.guidance import embed
from npga.training.method import kernels
from npga.training.run import ranks
from npga.training.run.context import Context

STEPS = 10


def plain_steps(data, recipe):
    """Float32, autograd throughout, torch.optim.AdamW, and GPyTorch's marginal likelihood."""
    x = torch.tensor(data.samples(data.spec)[: recipe.batch]).flatten(1).float()
    x = (x - x.mean()) / x.std()
    encoder, bias = nn.Linear(x.shape[1], recipe.units), nn.Parameter(torch.zeros(x.shape[1]))
    widths = [1200, 400, 400, 400]
    projections = nn.ModuleList(
        nn.Linear(w, h, bias=False) for w, h in zip(widths, (4, 2, 1, 2), strict=True)
    )
    periodic = gpytorch.kernels.PeriodicKernel()
    covariances = [
        kernels.arcsine,
        kernels.arcsine,
        lambda z: periodic(z).to_dense(),
        kernels.arcsine,
    ]
    targets = [
        embed(
            torch.tensor(o.values[: recipe.batch]).float(), len(o.target.classes), o.target.period
        )
        for o in data.targets
    ]
    optimiser = torch.optim.AdamW([*encoder.parameters(), bias, *projections.parameters()])

    def encode(inputs):
        a = encoder(inputs)
        return torch.relu(a + torch.randn_like(a) * a.detach().sigmoid().sqrt())

    def steps():
        for _ in range(STEPS):
            drawn = (
                encode(x * (torch.rand_like(x) > recipe.corruption_level)) @ encoder.weight + bias
            )
            loss = (drawn - x).square().mean(dim=1).sum()
            parts = encode(x).split(widths, dim=1)
            for part, project, kernel, z in zip(
                parts, projections, covariances, targets, strict=True
            ):
                covariance = gpytorch.add_jitter(kernel(project(part)), recipe.label.noise)
                normal = gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), covariance)
                loss = loss - 2 * normal.log_prob(z.T).mean() - len(x) * math.log(math.tau)
            optimiser.zero_grad()
            (loss / 2).backward()
            optimiser.step()

    return steps


def main():
    config, random = read_config(ROOT / "configs/paper/npga-4-mix.toml"), np.random.default_rng(0)
    columns = {
        name: random.integers(0, 5, 700)
        for name in ("category", "elevation", "azimuth", "lighting", "instance")
    }
    pairs = random.integers(0, 256, (700, 2, 32, 32, 1), np.uint8)
    data = load_dataset(from_arrays("noise", pairs, columns, config.columns), config.columns)
    recipe = Recipe().changed(config.recipe)
    plain = best_seconds(plain_steps(data, recipe)) / STEPS
    keep_freed_memory(1024)

    def ours(precision):
        """The difference of two lengths of fit, which leaves out building the network."""
        recipes = [recipe.changed({"steps": n, "precision": precision}) for n in (2, 2 + STEPS)]
        short, long = (
            best_seconds(lambda r=r: fit(Context(data), r, Split.everything(data))) for r in recipes
        )
        return (long - short) / STEPS

    precisions = ["float32", *["bfloat16"] * ranks.has_bfloat16(torch.device("cpu"))]
    timings = {"PyTorch and GPyTorch, float32": plain} | {f"npga, {p}": ours(p) for p in precisions}
    print_table(
        ["Step", "ms", "Speed-up"],
        [[n, f"{1e3 * t:.0f}", f"{plain / t:.2f}x"] for n, t in timings.items()],
    )


if __name__ == "__main__":
    main()
