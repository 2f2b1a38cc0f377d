"""A training set: samples at any resolution, with their label, factors and groups."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from npga.errors import InputError
from npga.inputs.arrays import infer_spec
from npga.inputs.cells import numbers, text
from npga.inputs.images import inspect, typical_spec
from npga.inputs.names import fold
from npga.inputs.reading import Reader, read_image
from npga.inputs.roles import Roles, assign_roles
from npga.inputs.sources import Columns, Source
from npga.inputs.spec import Array, InputSpec, RowSpec, Target
from npga.machine import cache_folder, map_in_order

INSPECTED_IMAGES = 64


@dataclass(frozen=True)
class Observed:
    """A target with its (N,) values: class indices or numbers, and NaN where there is none."""

    target: Target
    values: Array

    @classmethod
    def from_text(cls, name: str, cells: Sequence[str]) -> Observed:
        classes = tuple(sorted(set(cells) - {""}))
        index = {name: float(i) for i, name in enumerate(classes)}
        values = np.array([index.get(cell, np.nan) for cell in cells])
        return cls(Target(name=name, classes=classes), values)

    @property
    def known(self) -> Array:
        return np.asarray(~np.isnan(self.values))


@dataclass(frozen=True)
class Dataset:
    """What the trainer learns from."""

    spec: InputSpec
    """The input at the data's own size."""
    samples: Callable[[InputSpec], Array]
    """All N samples as a model with the given spec would receive them."""
    label: Observed
    factors: tuple[Observed, ...] = ()
    groups: Array | None = None
    roles: dict[str, str] = field(default_factory=dict)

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


def load_dataset(source: Source, asked: Columns) -> Dataset:
    """Read the targets now. Samples are decoded on demand, into files that are mapped."""
    roles = assign_roles(source, asked)
    label = observe(source, roles.label)
    if 2 * len(label.target.classes) > max(20, label.known.sum()):
        raise InputError(
            f"the label {label.target.name!r} has {len(label.target.classes):,} different values "
            f"in {label.known.sum():,} rows; it must name classes (a quantity can be a --factor)"
        )
    return Dataset(
        spec=_native_spec(source, roles, len(label.values)),
        samples=cache(partial(_decode_all, source)),
        label=label,
        factors=tuple(observe(source, factor) for factor in roles.factors),
        groups=None if roles.group is None else _groups(source, roles.group),
        roles=roles.of,
    )


def _column(source: Source, name: str) -> list[str]:
    return [cell for chunk in source.chunks() for cell in text(chunk, name)]


def observe(source: Source, target: Target) -> Observed:
    """Read a target's column."""
    if target.kind != "discrete":
        chunks = [numbers(source, chunk, target.name) for chunk in source.chunks()]
        return Observed(target, np.concatenate(chunks))
    observed = Observed.from_text(target.name, _column(source, target.name))
    spellings: dict[str, str] = {}
    for name in observed.target.classes:
        # Case alone does tell letters and genotypes apart: a and A, Aa and AA.
        if len(name) > 2 and (other := spellings.setdefault(fold(name), name)) != name:
            raise InputError(
                f"column {target.name!r} holds both {other!r} and {name!r}; "
                "spell them alike if they are one class, or rename one"
            )
    return observed


def _groups(source: Source, name: str) -> Array:
    groups = Observed.from_text(name, _column(source, name))
    if not groups.known.all():
        raise source.error(int(groups.known.argmin()), f"the group column {name!r} is empty")
    return groups.values.astype(int)


def _native_spec(source: Source, roles: Roles, rows: int) -> InputSpec:
    if source.head.array is not None:
        spec = infer_spec(source.head.array.shape[1:])
        return spec.model_copy(update={"views": roles.views}) if roles.views else spec
    if not roles.views:
        return RowSpec(columns=roles.features)
    picks = np.random.default_rng(0).permutation(rows)[:INSPECTED_IMAGES]
    columns = [_column(source, name) for name in roles.views]
    cells = [column[row] for column in columns for row in picks if column[row]]
    if not cells:
        raise InputError(f"column {roles.views[0]!r} names no image")
    inspected = map_in_order(lambda cell: read_image(source, cell, inspect), cells)
    return typical_spec(list(inspected), roles.views)


def _decode_all(source: Source, spec: InputSpec) -> Array:
    """The file has no name, so the system reclaims it however the process ends."""
    reader = Reader.bind(source, spec)
    with tempfile.TemporaryFile(dir=cache_folder("samples")) as file:
        for batch in map_in_order(reader.read, reader.chunks()):
            file.write(batch.tobytes())
        file.flush()
        return np.asarray(np.memmap(file, spec.dtype, "r")).reshape(-1, *spec.shape)
