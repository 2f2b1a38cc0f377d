"""The report's pictures, as plain values for the template to draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npga.evaluation.pictures import data_uri
from npga.inputs.names import in_order
from npga.inputs.spec import Array, Target


@dataclass(frozen=True)
class Curve:
    """Lines in a 100 x 60 box, with the values at its edges."""

    title: str
    lines: list[str]
    low: str
    high: str
    steps: int


def curve(title: str, series: Sequence[Array], style: str) -> Curve:
    """Each series is (points, 2): a step and a value."""
    points = np.concatenate(series)
    steps, low, high = points[:, 0].max(), points[:, 1].min(), points[:, 1].max()
    lines = [
        " ".join(
            f"{100 * x / steps:.1f},{58 - 56 * (y - low) / (high - low or 1):.1f}" for x, y in line
        )
        for line in series
    ]
    return Curve(title, lines, format(low, style), format(high, style), int(steps))


def scatter(points: Array, colours: Sequence[str]) -> list[tuple[float, float, str]]:
    """(N, 2) points in a 100 x 100 box that holds nearly all of them."""
    low, high = np.percentile(points, [0.5, 99.5], axis=0)
    placed = (5 + 90 * (points - low) / np.where(high > low, high - low, 1)).clip(1, 99).round(1)
    return [(x, y, colour) for (x, y), colour in zip(placed.tolist(), colours, strict=True)]


def colours(target: Target, values: Array, span: tuple[float, float]) -> list[str]:
    """Distinct hues for classes, the colour wheel for angles, and blue to red for numbers."""
    if target.classes:
        hues = 215 + values * (360 / len(target.classes) if len(target.classes) <= 6 else 137.5)
    elif target.period:
        hues = values * 360 / target.period
    else:
        hues = 240 - 240 * (values - span[0]) / (span[1] - span[0] or 1)
    return [f"hsl({hue % 360:.0f} 70% 50%)" for hue in hues]


def legend(target: Target, span: tuple[float, float]) -> list[tuple[str, str]]:
    if target.classes:
        places = {name: i for i, name in enumerate(target.classes)}
        names = in_order(places)
        values = np.array([places[name] for name in names], float)
    else:
        values = np.arange(6) * target.period / 6 if target.period else np.linspace(*span, 5)
        names = [f"{value:.3g}" for value in values]
    return list(zip(names, colours(target, values, span), strict=True))


def filter_picture(weights: Array, channels: int) -> str:
    """(planes, H, W) weights, with zero as mid-grey."""
    levels = 127.5 + 127.5 * weights / max(np.abs(weights).max(), 1e-12)
    views = levels.astype(np.uint8).reshape(-1, channels, *weights.shape[1:])
    return data_uri(np.moveaxis(views, 1, -1))
