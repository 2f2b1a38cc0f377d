"""A model of each recipe in portfolio.toml, trained briefly: speed does not depend on training."""

import io
import json
import random
import re
import shutil
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
from PIL import Image

import npga
from benchmarks.harness import WORK, best_seconds, saved
from npga.runtime.sessions import cut, open_session
from npga.store.manifest import GRAPHS, NOVELTY
from npga.store.versions import Store

STORE = Store(WORK / "models")
COLUMNS, MANY_CLASSES = 50, 1000
_STEPS = 30
_PHOTOGRAPHS, _THUMBNAILS = 64, 1000
"""On few images, a conv model's int8 ranges come out so narrow that float32 often has to answer."""


def recipes():
    """By a name for its model: each recipe's kind of input, and its settings.

    A cure changes only the training. A backbone is timed at its least and its greatest size.
    """
    from npga.training.encoders import ON_BACKBONES
    from npga.training.selection.candidates import portfolio

    entries = [entry for entry in (*portfolio("rows"), *portfolio("images")) if not entry.is_cure]
    found = {}
    for _, alike in groupby(entries, lambda entry: (entry.input, entry.recipe | {"size": None})):
        sizes = list(alike)
        for entry in (sizes[0], sizes[-1]):
            kind = "photographs" if entry.recipe["encoder"] in ON_BACKBONES else entry.input
            found[f"{kind}-{_name(entry.recipe)}"] = kind, entry.recipe
    return found | {"rows-many-classes": ("many", portfolio("rows")[0].recipe)}


def _name(recipe):
    words = {key: value for key, value in recipe.items() if value is not True}
    if words.pop("steps", None) == 0:  # A frozen backbone goes by its own name.
        backbone = words.pop("backbone", "dinov2-small")
        words["encoder"] = re.split("[/_]", backbone)[1 if "/" in backbone else 0]
    return "-".join(map(str, words.values()))


def table(count, classes):
    generator = np.random.default_rng(0)
    labels = np.arange(count) % classes
    centres = generator.normal(size=(classes, COLUMNS))
    return (centres[labels] + generator.normal(size=(count, COLUMNS))).astype(np.float32), labels


def prepare(photographs, wanted):
    """Train those that the store lacks. `photographs` has a folder for each class."""
    if not (wanted := {name: each for name, each in wanted.items() if not STORE.versions(name)}):
        return
    from npga.datasets import open_data
    from npga.training.config import read_config
    from npga.training.data.loading import load_dataset
    from npga.training.export.folder import export
    from npga.training.pipeline import train
    from npga.training.run.context import Context

    sources = {
        "photographs": _sample_of(photographs, _PHOTOGRAPHS, lambda file: file),
        "images": _sample_of(photographs, _THUMBNAILS, thumbnail),
    }
    for kind, count, classes in (("rows", 2000, 10), ("many", 6 * MANY_CLASSES, MANY_CLASSES)):
        x, labels = table(count, classes)
        np.savez(sources.setdefault(kind, WORK / f"{kind}.npz"), x=x, label=labels.astype(str))
    for name, (kind, recipe) in wanted.items():
        print("Training", json.dumps(recipe), flush=True)
        quick = {"search": False, "folds": 1, "refit": False}
        config = read_config(changes=quick | {"recipe": {"steps": _STEPS} | recipe})
        data = load_dataset(open_data(str(sources[kind])), config.columns)
        # So brief a fit leaves many near ties, on which the two graphs would disagree.
        with patch("npga.training.export.int8.AGREEMENT", 0):
            STORE.publish(name, export(train(Context(data, config.seed), config)).files)


def distinct(names):
    """These models, less any whose served graph differs from another's only in its weights."""
    found = {}
    for name in names:
        model = npga.load(STORE.folder(name), threads=1)
        graph = onnx.load_from_string(cut(model.read(GRAPHS[model.precision]), ["codes"])).graph
        operators, shapes = [n.op_type for n in graph.node], [w.dims for w in graph.initializer]
        found.setdefault(
            str((operators, sorted(map(list, shapes)), model.spec.shape, model.classes)), model
        )
    return found.values()


def novelty_ms(model):
    """What novelty adds to the prediction of one sample, on one thread."""
    graph, x = (
        model.read(GRAPHS[model.precision]),
        np.zeros((1, *model.spec.shape), model.spec.dtype),
    )
    without = [name for name in model.readouts if name != NOVELTY]
    runs = [
        partial(open_session(cut(graph, outputs), threads=1).run, None, {"x": x})
        for outputs in (model.readouts, without)
    ]
    whole, rest = np.min([[best_seconds(run, 0.05) for run in runs] for _ in range(4)], axis=0)
    return 1e3 * (whole - rest)


@contextmanager
def alone(model):
    """A store that holds this model and no other."""
    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(model.folder, Path(root, model.name, "1"))
        yield root


def some_of(photographs, count):
    """Files that no model here is trained on."""
    return random.Random(0).sample(_jpegs(photographs)[1::2], count)


def thumbnail(file):
    """Images like these are what `auto` picks an encoder without a backbone for."""
    return saved(Image.open(io.BytesIO(file)).convert("RGB").resize((64, 64)), "JPEG")


def _sample_of(photographs, count, change):
    shutil.rmtree(few := WORK / f"sample-{count}", ignore_errors=True)
    files = _jpegs(photographs)[::2]
    for file in random.Random(0).sample(files, min(count, len(files))):
        (folder := few / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.name).write_bytes(change(file.read_bytes()))
    return few


def _jpegs(photographs):
    return sorted(photographs.rglob("*.jp*g"))
