"""The defaults beside logistic regression, on few images: python -m benchmarks.floor [CLASSES...]

The sets are cut from Fashion-MNIST. Two garments side by side make one of 100 classes.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from benchmarks.harness import print_table
from npga.datasets import open_data
from npga.inputs.sources import Columns
from npga.machine import keep_freed_memory
from npga.sklearn import NPGAClassifier
from npga.training.data.loading import load_dataset

EACH = 10
PAIR = ("bag", "shirt")


def load(split, classes, data_dir):
    data = load_dataset(open_data("fashion-mnist", split, data_dir), Columns())
    x, y = np.array(data.samples(data.spec)), data.label.values.astype(int)
    if classes == 100:
        x, y = np.concatenate([x[::2], x[1::2]], axis=2), 10 * y[::2] + y[1::2]
    kept = np.isin(y, [data.label.target.classes.index(name) for name in PAIR]) | (classes > 2)
    return x[kept], y[kept]


def compare(classes, data_dir):
    (x, y), (test_x, test_y) = (load(split, classes, data_dir) for split in ("train", "test"))
    rows = np.concatenate([np.flatnonzero(y == label)[:EACH] for label in np.unique(y)])
    x, y = x[rows], y[rows]

    def logistic(normalise):
        """Credited with whichever penalty does best on the test rows."""
        train, test = (normalise(v.reshape(len(v), -1) / 255) for v in (x, test_x))
        fits = (LogisticRegression(C=c, max_iter=300).fit(train, y) for c in np.logspace(-3, 2, 6))
        return max(model.score(test, test_y) for model in fits)

    ours = NPGAClassifier(random_state=0).fit(x, y).score(test_x, test_y)
    scores = logistic(lambda v: v), logistic(lambda v: scale(v, axis=1)), ours
    return [classes, *(f"{1 - score:.2%}" for score in scores)]


def main(classes, data_dir):
    keep_freed_memory(1024)
    header = ["Classes", "Logistic regression", "On normalised images", "npga, defaults"]
    print_table(header, (compare(count, data_dir) for count in classes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", nargs="*", type=int, default=[2, 10, 100])
    parser.add_argument("--data-dir", type=Path)
    main(**vars(parser.parse_args()))
