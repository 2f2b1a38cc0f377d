"""The files of a model folder."""

from dataclasses import dataclass
from typing import Any

import torch

import npga
from npga.inputs.spec import InputSpec
from npga.runtime.sessions import open_session
from npga.store.manifest import (
    GRAPHS,
    MANIFEST,
    SUMMARY,
    Int8Gate,
    Manifest,
    Output,
    checksum,
    fingerprint,
)
from npga.training.data.rows import at_most
from npga.training.ensemble import Ensemble
from npga.training.export import int8
from npga.training.export.graphs import CHECKED_ROWS, build_graph, verify
from npga.training.export.metrics import metrics
from npga.training.report.page import render_report
from npga.training.selection.cost import measure

_TIMING_NOISE = 1.1


@dataclass(frozen=True)
class Folder:
    manifest: Manifest
    files: dict[str, bytes]

    @classmethod
    def of(
        cls, manifest: Manifest, files: dict[str, bytes], owners: dict[str, bytes] | None = None
    ) -> Folder:
        """The owner's files get no checksum, so that the model opens without them."""
        checksums = {name: checksum(data) for name, data in files.items()}
        manifest = manifest.model_copy(update={"checksums": checksums})
        written = manifest.model_dump_json(indent=2).encode()
        return cls(manifest, files | (owners or {}) | {MANIFEST: written})


def _in_int8(ensemble: Ensemble, exact: bytes) -> tuple[bytes, Int8Gate]:
    rounded = build_graph(ensemble, int8=True)
    return rounded, int8.check_for(ensemble, exact, rounded)


def export(ensemble: Ensemble) -> Folder:
    context, spec = ensemble.main.context, ensemble.main.spec
    context.progress.begin("export")
    exact = build_graph(ensemble)
    checked = context.data.some(spec, at_most(ensemble.main.final.rows.rows, CHECKED_ROWS))
    verify(exact, ensemble, checked)

    files, measured, has_failed = {GRAPHS["float32"]: exact}, None, False
    if all(member.encoder.has_int8 for member in ensemble.members):
        rounded, measured = _in_int8(ensemble, exact)
        if (has_failed := not measured.passed) and ensemble.main.encoder.round_less():
            rounded, measured = _in_int8(ensemble, exact)
        if measured.passed:
            files[GRAPHS["int8"]] = rounded

    data = context.data
    cost = measure(data, spec, files.get(GRAPHS["int8"], exact))
    if (most := ensemble.config.max_ms) and cost.ms > _TIMING_NOISE * most:
        cause = ", since its quickest graph failed the int8 check" if has_failed else ""
        context.note(f"The model costs more than --max-ms {most:g}{cause}. Ask for less.")
    manifest = describe(
        exact,
        spec,
        roles=data.roles,
        label=data.label.target if data.has_label else None,
        more_labels=tuple(label.target for label in data.more_labels),
        factors=tuple(factor.target for factor in data.factors),
        parts={name: (part.start, part.stop) for name, part in ensemble.parts.items()},
        int8=measured,
        cost=cost,
        config=_config(ensemble),
        metrics=metrics(ensemble),
    )
    report = render_report(ensemble, manifest)
    return Folder.of(manifest, files | {SUMMARY: report[SUMMARY]}, report)


def describe(graph: bytes, spec: InputSpec, **rest: Any) -> Manifest:
    outputs = open_session(graph).get_outputs()
    return Manifest(
        fingerprint=fingerprint(checksum(graph), spec),
        input=spec,
        outputs=tuple(Output(name=output.name, shape=output.shape[1:]) for output in outputs),
        checksums={},
        **rest,
    )


def versions() -> dict[str, str]:
    return {"npga": npga.__version__, "torch": str(torch.__version__)}


def _config(ensemble: Ensemble) -> dict[str, Any]:
    """The run's settings, with the recipes as they were in the end."""
    recipe, *partners = (member.encoder.recorded() for member in ensemble.members)
    recipes = {"recipe": recipe} | ({"partners": partners} if partners else {})
    settings = ensemble.config.model_dump(mode="json", exclude={"recipe", "partners"})
    chosen = [dict(member.validation.candidate.settings) for member in ensemble.members]
    for own, whole in zip(chosen, (recipe, *partners), strict=True):
        own.update({name: whole[name] for name in own.keys() & {"backbone", "teacher"}})  # No path.
    return settings | recipes | {"chosen": chosen, "versions": versions()}
