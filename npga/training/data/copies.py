"""Copies of one sample. On both sides of a fold, they would score memory as skill."""

import hashlib
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from npga.errors import InputError
from npga.inputs.spec import Array
from npga.training.data.dataset import Dataset
from npga.training.data.twins import twin_groups

_CHANCE = 0.01
"""Equal rows are copies if fewer than this share of a table's rows should have a twin by chance."""
_SCREENED_ROWS = 2000


def with_copies_grouped(data: Dataset) -> Dataset:
    """Whoever names the groups knows better than a search for near copies does."""
    exact = _with_exact_copies(data)
    if data.groups is not None or data.spec.kind != "images" or not data.has_label:
        return exact
    # A factor such as lighting may be what the colours tell.
    twins, dissolved = twin_groups(data.thumbnails, data.label.strata, by_colour=not data.factors)
    before = np.arange(len(data)) if exact.groups is None else exact.groups
    groups, notes = _joined(before, twins), []
    if joined := len(np.unique(before)) - len(np.unique(groups)):
        notes.append(
            f"{joined:,} images are near copies of others, as in bursts or views of one object; "
            "each stays on their side of a fold (--group says exactly which belong together)"
        )
    if dissolved:
        notes.append(
            "most images of some classes are near copies of each other, so the figures cover "
            "only more images like those, and not new objects or scenes"
        )
    return replace(exact, groups=groups if joined else exact.groups, notes=(*exact.notes, *notes))


def _with_exact_copies(data: Dataset) -> Dataset:
    """Samples are compared as they are decoded, so a copy may be in another lossless format."""
    samples = data.thumbnails
    hashes = [hashlib.blake2b(np.ascontiguousarray(s), digest_size=16).digest() for s in samples]
    distinct, originals = np.unique(hashes, return_inverse=True)
    if len(distinct) == 1 and samples.ndim > 2:
        raise InputError("every image is the same once it is decoded, so nothing can be learned")
    if len(distinct) == len(data) or (samples.ndim == 2 and _repeats_by_chance(samples)):
        return data
    groups = originals if data.groups is None else _joined(data.groups, originals)
    note = f"{len(data) - len(distinct):,} samples are copies of others"
    pairs = np.unique(np.stack([data.label.strata, groups], axis=1)[data.label.known], axis=0)
    if len(pairs) == len(np.unique(pairs[:, 0])):
        note += ", and no class has anything else to hold out: the figures cover only such copies"
        return replace(data, notes=(*data.notes, note))
    note += "; each stays on its original's side of a fold"
    return replace(data, groups=groups, notes=(*data.notes, note))


def _repeats_by_chance(rows: Array) -> bool:
    """A few columns of few values repeat by nature, as they will in use."""
    some = rows[:: max(1, len(rows) // _SCREENED_ROWS)]
    shares = (np.unique(column, return_counts=True)[1] / len(some) for column in some.T)
    return bool(len(rows) * np.prod([share @ share for share in shares]) > _CHANCE)


def _joined(a: Array, b: Array) -> Array:
    """The groups that keep each group of `a`, and each of `b`, whole."""
    size = a.max() + b.max() + 2
    links = coo_array((np.ones(len(a)), (a, a.max() + 1 + b)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1][a])
