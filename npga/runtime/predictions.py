"""The graph's readout outputs, as the predictions that /classify and `classify` give."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from npga.errors import InputError
from npga.inputs.spec import Array, Target
from npga.store.manifest import KNOWN, NOVELTY, Manifest

type Value = str | float


class Prediction(TypedDict):
    """Any further output of the graph is here too, under its own name."""

    label: Value | None
    probability: float | None
    probabilities: dict[str, float]
    labels: NotRequired[dict[str, Value]]
    factors: dict[str, Value]
    novelty: NotRequired[float]
    known: NotRequired[bool]


class Outputs(NamedTuple):
    labels: Sequence[Array]
    factors: Sequence[Array]
    others: dict[str, Array]


def _as_dicts(classes: Sequence[str], probabilities: Array) -> list[dict[str, float]]:
    return [dict(zip(classes, row, strict=True)) for row in probabilities.tolist()]


def predictions(
    manifest: Manifest,
    outputs: Sequence[Array],
    named: Callable[[tuple[str, ...], Array], Iterable[Any]] = _as_dicts,
    novelty: float = KNOWN,
) -> list[Prediction]:
    """`outputs` holds all of the manifest's but the codes."""
    (labels, factors, others), count = split_outputs(manifest, outputs), len(outputs[0])
    classes, nothing = manifest.classes, [None] * count
    columns: dict[str, Iterable[Any]] = {
        "label": predicted_values(manifest.label, labels[0]) if manifest.label else nothing,
        "probability": labels[0].max(axis=1).tolist() if classes else nothing,
        "probabilities": named(classes, labels[0]) if classes else _by_name((), (), count),
    }
    if manifest.more_labels:
        columns["labels"] = _by_name(manifest.labels, labels, count)
    columns["factors"] = _by_name(manifest.factors, factors, count)
    columns |= {name: output.tolist() for name, output in with_known(others, novelty).items()}
    rows: Any = [
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]
    return list(rows)


def split_outputs(manifest: Manifest, outputs: Sequence[Array]) -> Outputs:
    labels = len(manifest.labels)
    targets = labels + len(manifest.factors)
    others = zip(manifest.outputs[1 + targets :], outputs[targets:], strict=True)
    return Outputs(outputs[:labels], outputs[labels:targets], {o.name: v for o, v in others})


def with_known(others: dict[str, Array], novelty: float = KNOWN) -> dict[str, Array]:
    """A sample is known up to this much novelty."""
    return others | {"known": others[NOVELTY] <= novelty} if NOVELTY in others else others


def check_novelty(manifest: Manifest, novelty: float | None) -> float:
    """A caller's own threshold, or the usual one."""
    if novelty is None:
        return KNOWN
    if not 0 <= novelty <= 1:
        raise InputError("the novelty threshold must be from 0 to 1")
    if all(output.name != NOVELTY for output in manifest.outputs):
        raise InputError("this model gives no novelty; one that is trained anew does")
    return novelty


def predicted_values(target: Target, output: Array) -> list[Any]:
    if target.classes:
        return [target.classes[best] for best in output.argmax(axis=1).tolist()]
    return list(output.tolist())


def _by_name(targets: Sequence[Target], outputs: Sequence[Array], count: int) -> list[Any]:
    rows: list[dict[str, Value]] = [{} for _ in range(count)]
    for target, output in zip(targets, outputs, strict=True):
        for row, value in zip(rows, predicted_values(target, output), strict=True):
            row[target.name] = value
    return rows
