"""The graph's readout outputs, as the predictions that /classify and `classify` give."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from npga.inputs.spec import Array, Target
from npga.store.manifest import Manifest


class Prediction(TypedDict):
    label: str
    probability: float
    probabilities: dict[str, float]
    factors: dict[str, str | float]


def predictions(manifest: Manifest, outputs: Sequence[Array]) -> list[Prediction]:
    """`outputs` holds the probabilities, then one array for each factor."""
    probabilities, *factors = outputs
    classes, names = manifest.label.classes, [factor.name for factor in manifest.factors]
    return [
        {
            "label": classes[best],
            "probability": row[best],
            "probabilities": dict(zip(classes, row, strict=True)),
            "factors": dict(zip(names, values, strict=True)),
        }
        for best, row, *values in zip(
            probabilities.argmax(axis=1).tolist(),
            probabilities.tolist(),
            *map(predicted_values, manifest.factors, factors),
            strict=True,
        )
    ]


def predicted_values(target: Target, output: Array) -> list[str] | list[float]:
    if target.kind == "discrete":
        return [target.classes[best] for best in output.argmax(axis=1).tolist()]
    return list(output.tolist())
