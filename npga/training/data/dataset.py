"""A training set: samples at any resolution, with their label, factors and groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import call

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec, InputSpec
from npga.machine import map_in_order
from npga.training.targets.base import Observed

THUMBNAIL = 32
"""The side at which images are compared with each other, and read by dense layers."""
_PHOTOGRAPH = 128
"""Images with sides of at least this are like those that backbones learned from."""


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
    decoders: Callable[[InputSpec, Array], Iterator[Callable[[], Array]]] | None = None
    """For `each`, where single rows can be decoded without the rest."""
    more_labels: tuple[Observed, ...] = ()
    is_one_class: bool = False

    def __post_init__(self) -> None:
        for label in self.labels if self.has_label else ():
            if (count := len(np.unique(label.values[label.known]))) < 2:
                kind, kinds = ("class", "classes") if label.target.classes else ("value", "values")
                rows = int(label.known.sum())
                found = (
                    f"one {kind}, in {rows:,} sample{'s' * (rows > 1)}" if count else "no values"
                )
                raise InputError(
                    f"the label {label.target.name!r} has {found}; it needs at least two {kinds} "
                    "(--one-class learns what is usual, and --no-label learns only codes)"
                )
        for factor in self.factors:
            if len(np.unique(factor.values[factor.known])) < 2:
                raise InputError(f"the factor {factor.target.name!r} does not vary; leave it out")

    def __len__(self) -> int:
        return len(self.label.values)

    @property
    def has_label(self) -> bool:
        return bool(self.label.target.name)

    @property
    def labels(self) -> tuple[Observed, ...]:
        return (self.label, *self.more_labels)

    @property
    def targets(self) -> tuple[Observed, ...]:
        return (*self.labels, *self.factors)

    def clusters(self, rows: Array) -> Array:
        """For each row, a number that it shares with the rows that err along with it."""
        pairs = [rows if self.groups is None else self.groups[rows], self.label.strata[rows]]
        return np.unique(np.stack(pairs), axis=1, return_inverse=True)[1].ravel()

    @property
    def halves(self) -> Array:
        """0 or 1 for each row, and the same throughout a group."""
        return self.clusters(np.arange(len(self))) % 2

    @property
    def is_photographs(self) -> bool:
        return isinstance(self.spec, ImageSpec) and min(self.spec.source_size) >= _PHOTOGRAPH

    def each(self, spec: InputSpec, rows: Array) -> Iterator[Callable[[], Array]]:
        """For each of some ascending rows, what gives it as a batch of one."""
        if self.decoders:
            return self.decoders(spec, rows)
        return map(partial(partial, self.samples(spec).take, axis=0), rows[:, None])

    def some(self, spec: InputSpec, rows: Array) -> Array:
        """The samples of a few rows, without decoding the rest."""
        ascending, places = np.unique(rows, return_inverse=True)
        decoded: Array = np.concatenate([*map_in_order(call, self.each(spec, ascending))])
        return decoded.take(places, axis=0)

    @property
    def thumbnails(self) -> Array:
        spec = self.spec
        if isinstance(spec, ImageSpec) and spec.height * spec.width > THUMBNAIL**2:
            spec = spec.with_side(THUMBNAIL)
        return self.samples(spec)
