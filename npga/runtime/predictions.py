"""The graph's readout outputs, as the predictions that /classify and `classify` give."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from npga.inputs.spec import Array, Target
from npga.store.manifest import Manifest


class Prediction(TypedDict):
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
    """`outputs` holds the probabilities, then one array for each factor."""
    probabilities, *factors = outputs
    classes, names = manifest.label.classes, [factor.name for factor in manifest.factors]
    return [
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
            *map(predicted_values, manifest.factors, factors, strict=False),
            strict=True,
        )
    ]


def predicted_values(target: Target, output: Array) -> list[str] | list[float]:
    if target.kind == "discrete":
        return [target.classes[best] for best in output.argmax(axis=1).tolist()]
    return list(output.tolist())
