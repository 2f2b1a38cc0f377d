"""Models that train in about a second."""

from pathlib import Path

from npga.runtime.model import Model
from npga.training.config import read_config
from npga.training.export.folder import export
from npga.training.pipeline import train
from npga.training.run.context import Context
from npga.training.run.progress import Progress

CONV = {"encoder": "conv", "channels": [16, 16], "units": 32, "steps": 60, "batch": 48}
DENSE = {"encoder": "dense", "units": 64, "steps": 80, "batch": 48}
QUICK_TOML = "search = false\nfolds = 1\nrefit = false\n[recipe]\nsteps = 40\nunits = 32\n"


class Interrupting(Progress):
    """Ctrl-C, once this much work is done."""

    def __init__(self, left):
        self.left = left

    def advance(self, amount):
        self.left -= amount
        if self.left < 0:
            raise KeyboardInterrupt


def trained(data, recipe, **settings):
    quick = {"search": False, "folds": 1, "refit": None if settings.get("folds", 1) != 1 else False}
    config = read_config(changes=quick | {"recipe": recipe} | settings)
    return train(Context(data, config.seed), config)


def fitted(data, recipe, **settings):
    return export(trained(data, recipe, **settings))


def loaded(folder, precision="auto"):
    return Model(Path("model"), precision=precision, files=folder.files)
