"""A model of a published backbone alone, for whoever has no data yet."""

import html

import numpy as np

from npga.inputs.spec import Decoding, ImageSpec
from npga.store.manifest import GRAPHS, SUMMARY, Cost, part_value
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.trunk import Trunk
from npga.training.backbones.weights import fetch
from npga.training.export.folder import Folder, describe, versions
from npga.training.export.graphs import check_codes
from npga.training.graph import Graph
from npga.training.selection.cost import inference_ms


def export_backbone(name: str) -> Folder:
    """Its code is its own embedding, in float32: with no data, an int8 graph cannot be checked."""
    trunk = Trunk(fetch(name), layers=1)
    size = (trunk.side, trunk.side)
    spec = ImageSpec(
        height=size[0],
        width=size[1],
        channels=3,
        source_size=size,
        decoding=Decoding(margin=1, strict=True),
    )
    backbone, graph = Backbone(trunk, spec), Graph(spec)
    units = len(backbone.embedding)
    codes = graph.op("Gather", backbone.emit(graph, int8=False), backbone.embedding, axis=1)
    graph.named(graph.named(codes, part_value("content"), units, output=False), "codes", units)
    exact = graph.serialise()
    samples = np.random.default_rng(0).integers(0, 256, (3, *spec.shape), np.uint8)
    check_codes(exact, samples, backbone.features(samples)[:, backbone.embedding])
    manifest = describe(
        exact,
        spec,
        roles={},
        label=None,
        factors=(),
        parts={"content": (0, units)},
        int8=None,
        cost=Cost(decoding_ms=0, inference_ms=inference_ms(exact, samples[:1])),
        config={"recipe": {"encoder": "pretrained"} | trunk.recorded(), "versions": versions()},
        metrics={},
    )
    title = html.escape(trunk.weights.name)
    page = f"<!doctype html><title>{title}</title><p>{title}, as it was published."
    return Folder.of(manifest, {GRAPHS["float32"]: exact, SUMMARY: page.encode()})
