"""The graph's readout outputs, as the predictions that /classify and `classify` give."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from npga.inputs.spec import Array, Target
from npga.store.manifest import Manifest


class Prediction(TypedDict):
    """Any further output of the graph is here too, under its own name."""

    label: str
    probability: float
    probabilities: dict[str, float]
    factors: dict[str, str | float]


def _as_dicts(classes: Sequence[str], probabilities: Array) -> list[dict[str, float]]:
    return [dict(zip(classes, row, strict=True)) for row in probabilities.tolist()]


def predictions(
    manifest: Manifest,
    outputs: Sequence[Array],
    named: Callable[[tuple[str, ...], Array], Iterable[Any]] = _as_dicts,
) -> list[Prediction]:
    """`outputs` holds all of the manifest's but the codes."""
    probabilities, factors, others = split_outputs(manifest, outputs)
    classes, names = manifest.label.classes, [factor.name for factor in manifest.factors]
    rows: list[Any] = [
        {
            "label": classes[best],
            "probability": highest,
            "probabilities": row,
            "factors": dict(zip(names, values, strict=True)),
        }
        for best, highest, row, *values in zip(
            probabilities.argmax(axis=1).tolist(),
            probabilities.max(axis=1).tolist(),
            named(classes, probabilities),
            *map(predicted_values, manifest.factors, factors, strict=True),
            strict=True,
        )
    ]
    for name, output in others.items():
        for row, value in zip(rows, output.tolist(), strict=True):
            row[name] = value
    return rows


def split_outputs(
    manifest: Manifest, outputs: Sequence[Array]
) -> tuple[Array, Sequence[Array], dict[str, Array]]:
    """The label's probabilities, each factor's output, and the others by name."""
    targets = 1 + len(manifest.factors)
    others = zip(manifest.outputs[1 + targets :], outputs[targets:], strict=True)
    return outputs[0], outputs[1:targets], {output.name: values for output, values in others}


def predicted_values(target: Target, output: Array) -> list[str] | list[float]:
    if target.classes:
        return [target.classes[best] for best in output.argmax(axis=1).tolist()]
    return list(output.tolist())
