"""Which rows are held out: stratified by class, and whole groups at a time."""

from collections.abc import Sequence

import numpy as np

from npga.errors import InputError
from npga.inputs.names import listing
from npga.training.data.dataset import Dataset
from npga.training.data.rows import Split


def make_splits(data: Dataset, share: float, count: int, seed: int) -> list[Split]:
    """Deal the groups into folds of about `share` of the rows, and hold out `count` in turn.

    Each group goes to the fold that has least of its classes. A group without which a class
    would have no training row is never held out, and nor is one that has no labelled row.
    """
    labelled = np.flatnonzero(data.label.known)
    groups = np.arange(len(data)) if data.groups is None else data.groups
    classes, (whole, rest) = data.label.strata.max() + 1, divmod(1 / share + 1e-9, 1)
    room = np.array([1] * int(whole) + [rest] * (rest > 1e-6))  # The rest is never held out.
    labels = data.label.strata[labelled]
    totals = np.bincount(labels, minlength=classes)
    order = np.argsort(groups[labelled], kind="stable")
    names, starts = np.unique(groups[labelled][order], return_index=True)
    members = np.split(labels[order], starts[1:])
    shuffled = np.random.default_rng(seed).permutation(len(names))

    filled, sizes = np.zeros((len(room), classes)), np.zeros(len(room))
    fold_of = np.full(groups.max() + 1, -1)
    for group in sorted(shuffled, key=lambda group: -len(members[group])):
        counts = np.bincount(members[group], minlength=classes)
        fold = int(np.argmin(filled @ (counts / totals.clip(1) ** 2) / room + 1e-15 * sizes))
        if (filled[fold] + counts < totals)[counts > 0].all():
            filled[fold] += counts
            sizes[fold] += counts.sum()
            fold_of[names[group]] = fold
    splits = [
        Split(np.flatnonzero(fold_of[groups] != fold), np.flatnonzero(fold_of[groups] == fold))
        for fold in np.flatnonzero(sizes[: int(whole)])[:count]
    ]
    if not splits:
        unit = "rows" if data.groups is None else "groups"
        raise InputError(f"nothing can be held out for validation: no class has two {unit}")
    return splits


def missing_classes(data: Dataset, splits: Sequence[Split]) -> str | None:
    """A note on the classes that validation cannot speak for. Training always has them all."""
    seen = set(data.label.values[np.concatenate([split.held_out for split in splits])])
    missing = [name for i, name in enumerate(data.label.target.classes) if i not in seen]
    return f"Classes with no held-out rows: {listing(missing)}" if missing else None
