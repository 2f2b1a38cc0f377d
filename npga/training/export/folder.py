"""The files of a model folder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import npga
from npga.inputs.spec import ImageSpec
from npga.runtime.sessions import open_session
from npga.store.manifest import (
    GRAPHS,
    MANIFEST,
    REPORT,
    SUMMARY,
    Manifest,
    Output,
    checksum,
    fingerprint,
)
from npga.training.ensemble import Ensemble, assemble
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
    context, spec, ensemble = trained.context, trained.spec, assemble(trained)
    samples = context.data.samples(spec)
    context.progress.begin("export")
    checked = samples[at_most(np.arange(len(samples)), CHECKED_ROWS)]
    codes = ensemble.encode(checked)
    exact = build_graph(ensemble)
    verify(exact, checked, codes, ensemble.readouts)

    files, int8 = {GRAPHS["float32"]: exact}, None
    if isinstance(spec, ImageSpec) and not any(member.trunk for member in ensemble.members):
        tested = gate.unseen_samples(samples, trained.final.scaled_on)
        rounded = build_graph(ensemble, int8=True)
        int8 = gate.measure(exact, rounded, tested, ensemble.parts)
        if int8.passed:
            files[GRAPHS["int8"]] = rounded

    manifest = Manifest(
        fingerprint=fingerprint(checksum(exact), spec),
        input=spec,
        roles=context.data.roles,
        label=context.data.label.target,
        factors=tuple(factor.target for factor in context.data.factors),
        parts={name: (part.start, part.stop) for name, part in ensemble.parts.items()},
        outputs=tuple(
            Output(name=output.name, shape=output.shape[1:])
            for output in open_session(exact).get_outputs()
        ),
        int8=int8,
        checksums={},
        config=_config(trained),
        metrics=_metrics(ensemble),
    )
    files[SUMMARY] = render_report(ensemble, manifest, private=False).encode()
    manifest = manifest.model_copy(update={"checksums": {n: checksum(d) for n, d in files.items()}})
    files[REPORT] = render_report(ensemble, manifest, private=True).encode()
    return Folder(manifest, files | {MANIFEST: manifest.model_dump_json(indent=2).encode()})


def _config(trained: Trained) -> dict[str, Any]:
    """The run's settings, with the recipes as they were in the end."""
    recipe, *partners = map(_recipe, trained.members)
    recipes = {"recipe": recipe} | ({"partners": partners} if partners else {})
    versions = {"npga": npga.__version__, "torch": str(torch.__version__)}
    return trained.config.model_dump(mode="json") | recipes | {"versions": versions}


def _recipe(member: Trained) -> dict[str, Any]:
    recipe = member.recipe.model_dump(mode="json", exclude={"backbone", "depth"})
    if trunk := member.trunk:
        recipe |= {"backbone": trunk.name, "depth": trunk.depth, "size": trunk.side}
    return recipe


def _metrics(ensemble: Ensemble) -> dict[str, Any]:
    main, (label, *factors) = ensemble.members[0], ensemble.predictions
    return {
        "method": main.method,
        "accuracy": 1 - label.error,
        "baseline_accuracy": 1 - main.baseline.label.error,
        "factor_errors": {f.target.name: f.error for f in factors if len(f.rows)},
    } | ({"member_weights": ensemble.weights} if main.partners else {})
