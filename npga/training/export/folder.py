"""The files of a model folder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import npga
from npga.inputs.spec import ImageSpec
from npga.store.manifest import GRAPHS, MANIFEST, REPORT, Manifest, checksum, fingerprint
from npga.training.export import gate
from npga.training.export.graphs import CHECKED_ROWS, build_graph, verify
from npga.training.pipeline import Trained
from npga.training.report.page import render_report
from npga.training.splits import at_most


@dataclass(frozen=True)
class Folder:
    manifest: Manifest
    files: dict[str, bytes]


def export(trained: Trained) -> Folder:
    context, spec, backbone = trained.context, trained.spec, trained.backbone
    network, samples = trained.final.network, context.data.samples(spec)
    context.progress.begin("export")
    checked = samples[at_most(np.arange(len(samples)), CHECKED_ROWS)]
    inputs = checked if backbone is None else backbone.features(checked, context.progress.advance)
    codes = network.encoder.encode(inputs)
    exact = build_graph(spec, network, trained.readouts, backbone)
    verify(exact, checked, codes, trained.readouts)

    files, int8 = {GRAPHS["float32"]: exact}, None
    if isinstance(spec, ImageSpec) and backbone is None:
        tested = gate.unseen_samples(samples, trained.final.scaled_on)
        rounded = build_graph(spec, network, trained.readouts, int8=True)
        int8 = gate.measure(exact, rounded, tested, network.parts)
        if int8.passed:
            files[GRAPHS["int8"]] = rounded

    manifest = Manifest(
        fingerprint=fingerprint(checksum(exact), spec),
        input=spec,
        roles=context.data.roles,
        label=context.data.label.target,
        factors=tuple(factor.target for factor in context.data.factors),
        parts={name: (part.start, part.stop) for name, part in network.parts.items()},
        int8=int8,
        checksums={},
        config=_config(trained),
        metrics=_metrics(trained),
    )
    files[REPORT] = render_report(trained, manifest).encode()
    manifest = manifest.model_copy(update={"checksums": {n: checksum(d) for n, d in files.items()}})
    return Folder(manifest, files | {MANIFEST: manifest.model_dump_json(indent=2).encode()})


def _config(trained: Trained) -> dict[str, Any]:
    """The run's settings, with the recipe as it was in the end."""
    config = trained.config.model_dump(mode="json")
    recipe = trained.recipe.model_dump(mode="json", exclude={"backbone"})
    if trained.backbone:
        recipe["backbone"] = trained.backbone.name
    versions = {"npga": npga.__version__, "torch": str(torch.__version__)}
    return config | {"recipe": recipe, "versions": versions}


def _metrics(trained: Trained) -> dict[str, Any]:
    label, *factors = trained.verdicts
    return {
        "method": trained.method,
        "accuracy": 1 - label.error,
        "baseline_accuracy": 1 - trained.baseline.label.error,
        "factor_errors": {v.target.name: v.error for v in factors if len(v.rows)},
    }
