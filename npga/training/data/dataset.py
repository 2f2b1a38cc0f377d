"""A training set: samples at any resolution, with their label, factors and groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec, InputSpec
from npga.training.targets.base import Observed

THUMBNAIL = 32
"""The side at which images are compared with each other, and read by dense layers."""


@dataclass(frozen=True)
class Dataset:
    spec: InputSpec
    """The input at the data's own size."""
    samples: Callable[[InputSpec], Array]
    """All N samples as a model with the given spec would receive them."""
    label: Observed
    factors: tuple[Observed, ...] = ()
    groups: Array | None = None
    """(N,) numbers. Rows that share one stay on one side of a fold."""
    roles: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What was left out or decided in reading it."""
    name_of: Callable[[int], str] = lambda row: f"row {row + 1}"
    decoders: Callable[[InputSpec, Array], Iterator[Callable[[], Array]]] = lambda *_: iter(())
    """For each of some ascending rows, what decodes it as a batch of one. Nothing is kept."""

    def __post_init__(self) -> None:
        if (count := len(self.label.target.classes)) < 2:
            name, found = self.label.target.name, "one class" if count else "no values"
            raise InputError(f"the label {name!r} has {found}; it needs at least two classes")
        for factor in self.factors:
            if len(np.unique(factor.values[factor.known])) < 2:
                raise InputError(f"the factor {factor.target.name!r} does not vary; leave it out")

    def __len__(self) -> int:
        return len(self.label.values)

    @property
    def targets(self) -> tuple[Observed, ...]:
        return (self.label, *self.factors)

    @property
    def thumbnails(self) -> Array:
        spec = self.spec
        if isinstance(spec, ImageSpec) and spec.height * spec.width > THUMBNAIL**2:
            spec = spec.with_side(THUMBNAIL)
        return self.samples(spec)
