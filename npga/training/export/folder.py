"""The files of a model folder."""

from dataclasses import dataclass
from typing import Any

import torch

import npga
from npga.evaluation.figures import per_class
from npga.runtime.sessions import open_session
from npga.store.manifest import (
    GRAPHS,
    MANIFEST,
    SUMMARY,
    Manifest,
    Output,
    checksum,
    fingerprint,
)
from npga.training.ensemble import Ensemble
from npga.training.export import int8
from npga.training.export.graphs import CHECKED_ROWS, build_graph, verify
from npga.training.fit.rows import at_most
from npga.training.report.held_out import held_out_answers
from npga.training.report.page import render_report
from npga.training.selection.cost import measure


@dataclass(frozen=True)
class Folder:
    manifest: Manifest
    files: dict[str, bytes]


def export(ensemble: Ensemble) -> Folder:
    context, spec = ensemble.main.context, ensemble.main.spec
    context.progress.begin("export")
    exact = build_graph(ensemble)
    checked = context.data.some(spec, at_most(ensemble.main.final.rows.rows, CHECKED_ROWS))
    verify(exact, ensemble, checked)

    files, measured = {GRAPHS["float32"]: exact}, None
    if all(member.encoder.has_int8 for member in ensemble.members):
        rounded = build_graph(ensemble, int8=True)
        measured = int8.check_for(ensemble, exact, rounded)
        if measured.passed:
            files[GRAPHS["int8"]] = rounded

    outputs = open_session(exact).get_outputs()
    manifest = Manifest(
        fingerprint=fingerprint(checksum(exact), spec),
        input=spec,
        roles=context.data.roles,
        label=context.data.label.target,
        factors=tuple(factor.target for factor in context.data.factors),
        parts={name: (part.start, part.stop) for name, part in ensemble.parts.items()},
        outputs=tuple(Output(name=output.name, shape=output.shape[1:]) for output in outputs),
        int8=measured,
        cost=measure(context.data, spec, files.get(GRAPHS["int8"], exact)),
        checksums={},
        config=_config(ensemble),
        metrics=_metrics(ensemble),
    )
    report = render_report(ensemble, manifest)
    files[SUMMARY] = report[SUMMARY]  # The model opens without the owner's files.
    manifest = manifest.model_copy(update={"checksums": {n: checksum(d) for n, d in files.items()}})
    written = manifest.model_dump_json(indent=2).encode()
    return Folder(manifest, files | report | {MANIFEST: written})


def _config(ensemble: Ensemble) -> dict[str, Any]:
    """The run's settings, with the recipes as they were in the end."""
    recipe, *partners = (member.encoder.recorded() for member in ensemble.members)
    recipes = {"recipe": recipe} | ({"partners": partners} if partners else {})
    versions = {"npga": npga.__version__, "torch": str(torch.__version__)}
    settings = ensemble.config.model_dump(mode="json", exclude={"recipe", "partners"})
    chosen = [dict(member.validation.candidate.settings) for member in ensemble.members]
    return settings | recipes | {"chosen": chosen, "versions": versions}


def _metrics(ensemble: Ensemble) -> dict[str, Any]:
    label, *factors = ensemble.predictions
    return {
        "method": ensemble.main.method,
        "accuracy": 1 - label.error,
        "baseline_accuracy": 1 - ensemble.baseline.error,
        "per_class": per_class(held_out_answers(ensemble)),
        "factor_errors": {f.observed.target.name: f.error for f in factors if len(f.rows)},
        "notes": ensemble.main.context.notes,
    } | ({"member_weights": ensemble.weights} if len(ensemble.members) > 1 else {})
