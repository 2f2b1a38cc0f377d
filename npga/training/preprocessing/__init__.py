"""Normalisation, which goes into the graph, and augmentation, which does not."""

from npga.inputs.spec import ImageSpec, InputSpec
from npga.training.preprocessing.distances import ByClass
from npga.training.preprocessing.gradients import Gradients
from npga.training.preprocessing.normalisation import (
    ByColumn,
    ByDataset,
    ByFeature,
    ByImage,
    Local,
    LogLocal,
    Normaliser,
)

FOR_ROWS: dict[str, type[Normaliser]] = {"dataset": ByColumn, "classes": ByClass}
FOR_FEATURES = FOR_ROWS | {"dataset": ByFeature}
FOR_PLANES: dict[str, type[Normaliser]] = {
    "dataset": ByDataset,
    "image": ByImage,
    "local": Local,
    "log-local": LogLocal,
}
"""These leave an image an image."""
FOR_IMAGES = FOR_PLANES | {"gradients": Gradients}


def normalisers_for(spec: InputSpec) -> dict[str, type[Normaliser]]:
    return FOR_IMAGES if isinstance(spec, ImageSpec) else FOR_ROWS
