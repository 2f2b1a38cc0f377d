"""Images that are nearly copies: bursts, frames of a film, and views of one object."""

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, ward
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from npga.inputs.spec import Array

_NEAR, _UNSHARED, _NEIGHBOURS = 0.3, 0.5, 4
"""A twin is nearer than these shares of its class's usual distance, and of its contrast."""
_LIKE_PIXELS, _LIKE_COLOURS, _OBJECTS, _LEAST_VIEWS = 0.5, 1 / 3, 6, 5
"""Where most images have a neighbour this like them in both ways, classes are of few objects."""
_LARGEST = 0.5
"""A group that is more of its class than this could not be spared for a fold."""
_BLOCK, _COMPARED, _AXES, _COLOUR_LEVELS = 3000, 200, 128, 8


def twin_groups(thumbnails: Array, strata: Array, by_colour: bool) -> tuple[Array, bool]:
    """(N,) groups within each class, and whether some were too large and were left as rows."""
    points, groups = _projected(thumbnails), np.arange(len(strata))
    blocks = [
        block
        for rows in (np.flatnonzero(strata == each) for each in np.unique(strata[strata >= 0]))
        # Twins are near along any axis, so they seldom fall into different blocks.
        for block in np.array_split(rows[points[rows, 0].argsort()], -(-len(rows) // _BLOCK))
        if len(block) > _NEIGHBOURS
    ]
    of_objects, dissolved = by_colour and _are_views(thumbnails, points, blocks), False
    for rows in blocks:
        if of_objects and len(rows) >= _OBJECTS * _LEAST_VIEWS:
            found = fcluster(ward(_colours(thumbnails[rows]).numpy()), _OBJECTS, "maxclust")
        else:
            found = _linked(torch.from_numpy(points[rows]), _contrasts(thumbnails[rows]))
        _, first, found, sizes = np.unique(found, True, True, True)
        spared = sizes[found] <= _LARGEST * len(rows)
        groups[rows[spared]], dissolved = rows[first[found]][spared], dissolved or not spared.all()
    return groups, dissolved


def _are_views(thumbnails: Array, points: Array, blocks: list[Array]) -> bool:
    """Colours say which object it is from any side. Grey levels say too little."""
    some = thumbnails[:: max(1, len(thumbnails) // 100)]
    if not blocks or some.shape[-1] != 3 or not np.ptp(some, axis=-1).any():
        return False
    # Among enough images of any kind, each has a close neighbour.
    blocks = [np.sort(rows)[:_COMPARED] for rows in blocks[:: max(1, len(blocks) // 10)]]
    pixels = [_relative(torch.from_numpy(points[rows])).amin(dim=1) for rows in blocks]
    if torch.cat(pixels).median() >= _LIKE_PIXELS:
        return False
    colours = [_relative(_colours(thumbnails[rows])).amin(dim=1) for rows in blocks]
    return bool(torch.cat(colours).median() < _LIKE_COLOURS)


def _projected(thumbnails: Array) -> Array:
    """Random axes keep distances, and make them cheap."""
    flat = thumbnails.reshape(len(thumbnails), -1)
    axes = np.random.default_rng(0).standard_normal((flat.shape[1], _AXES), np.float32)
    axes /= _AXES**0.5
    return np.concatenate([flat[at : at + _BLOCK] @ axes for at in range(0, len(flat), _BLOCK)])


def _colours(thumbnails: Array) -> Tensor:
    """The roots of each image's histogram, between which distances are Hellinger's."""
    levels = thumbnails.reshape(len(thumbnails), -1, 3) // (256 // _COLOUR_LEVELS)
    bins = levels @ _COLOUR_LEVELS ** np.arange(3)
    counts = np.stack([np.bincount(own, minlength=_COLOUR_LEVELS**3) for own in bins])
    return torch.from_numpy(counts).float().sqrt()


def _relative(points: Tensor) -> Tensor:
    """(N, N) distances over their median, with none from a point to itself."""
    distances = torch.cdist(points - points[0], points - points[0])
    usual = distances[:: max(1, len(points) // 100)].median().clamp(min=1e-6)
    return (distances / usual).fill_diagonal_(torch.inf)


def _contrasts(thumbnails: Array) -> Array:
    """How far each is from a blank of its own mean colour."""
    pixels = thumbnails.reshape(len(thumbnails), -1, thumbnails.shape[-1])
    return np.asarray(np.sqrt(pixels.shape[1] * pixels.var(axis=1, dtype=np.float32).sum(axis=1)))


def _linked(points: Tensor, contrasts: Array) -> Array:
    """Faint images, such as sketches among photographs, are all near, but share nothing."""
    distances = _relative(points)
    nearness, nearest = (each.numpy() for each in distances.topk(_NEIGHBOURS, largest=False))
    gaps = np.linalg.norm(points.numpy()[nearest] - points.numpy()[:, None], axis=2)
    twins = (nearness < _NEAR) & (gaps <= _UNSHARED * contrasts[:, None])
    ends = np.nonzero(twins)[0], nearest[twins]
    links = coo_array((np.ones(len(ends[0])), ends), shape=distances.shape)
    return np.asarray(connected_components(links, directed=False)[1])
