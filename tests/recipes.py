"""Models that train in about a second."""

from npga.training.export.folder import export
from npga.training.loop import Context
from npga.training.pipeline import train
from npga.training.recipe import read_config

CONV = {"encoder": "conv", "channels": [16, 16], "units": 32, "steps": 60, "batch": 48}
DENSE = {"encoder": "dense", "units": 64, "steps": 80, "batch": 48}
QUICK_TOML = (
    "search = false\nfolds = 1\nrefit = false\n[recipe]\nsteps = 40\nunits = 32\nchannels = [16]\n"
)


def trained(data, recipe, **settings):
    quick = {"search": False, "folds": 1, "refit": False, "recipe": recipe}
    config = read_config(changes=quick | settings)
    return train(Context(data, config.seed), config)


def fitted(data, recipe, **settings):
    return export(trained(data, recipe, **settings))
