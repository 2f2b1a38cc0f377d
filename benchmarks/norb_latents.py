"""The paper's Figure 2, and the class half: python -m benchmarks.norb_latents [--data-dir DIR]

A stored model has no projections, so this trains the paper's best row for itself.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.harness import ROOT, WORK, print_table
from npga.datasets import open_data
from npga.machine import keep_freed_memory
from npga.training.config import read_config
from npga.training.data.loading import load_dataset
from npga.training.pipeline import train
from npga.training.principal import principal_axes
from npga.training.run.context import Context
from npga.training.run.ranks import joined
from npga.training.selection.scores import score


def main(data_dir, seed):
    keep_freed_memory(1024)
    config = read_config(ROOT / "configs/paper/npga-4-mix.toml", {"seed": seed})
    data, test = (
        load_dataset(open_data("small-norb", s, data_dir), config.columns)
        for s in ("train", "test")
    )
    with joined("auto") as device:
        trained = train(Context(data, seed, device), config).main
    final, network = trained.final, trained.final.network
    codes, half = network.encoder.encode(test.samples(trained.spec)), network.parts["category"]

    halves = [
        replace(f, codes=f.codes[:, half], held_codes=f.held_codes[:, half])
        for f in trained.validation.folds
    ]
    readout = score(halves, data.label).readout(replace(final, codes=final.codes[:, half]))
    logits = {
        "The whole code": trained.readouts[0](codes),
        "The class half alone": readout(codes[:, half]),
    }
    print_table(
        ["Readout on", "Test accuracy"],
        [
            [n, f"{1 - test.label.errors(x.cpu(), test.label.values).mean():.2%}"]
            for n, x in logits.items()
        ],
    )

    figure, shown = (
        Figure((9, 5.6), layout="constrained"),
        np.random.default_rng(0).permutation(len(test))[:3000],
    )
    for column, index in zip(
        figure.subplots(2, 3, sharex="col", sharey="col").T, (0, 1, 3), strict=True
    ):
        head, name = network.heads[index], data.targets[index].target.name
        with torch.no_grad():
            latent = head.gp.project(torch.cat([final.codes[shown], codes[shown]])[:, head.part])
        sides = (latent @ principal_axes(latent)[0][:2].T).cpu().chunk(2)
        values = (
            data.targets[index].values[final.rows.train[shown]],
            test.targets[index].values[shown],
        )
        for panel, points, colours, split in zip(
            column, sides, values, ("training", "test"), strict=True
        ):
            panel.scatter(*points.T, c=colours, s=2, cmap="turbo")
            panel.set(title=f"{name}, {split}", xticks=[], yticks=[])
    WORK.mkdir(exist_ok=True)
    figure.savefig(WORK / "norb-latents.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
