"""What users would do without npga. Each baseline is tuned on folds of its training rows."""

from itertools import batched

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from transformers import AutoModel

from benchmarks.harness import WORK

BACKBONE = "facebook/dinov2-small"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
LARGE = 10_000
"""Sets of more samples than this get 112 pixels and one fold, which takes minutes and not hours."""


def baseline_error(name, chosen, rows, divisions):
    """The mean over the divisions. For a table, the better of the two models."""
    labels = rows.table[chosen.label].to_numpy()
    linear = Ridge() if chosen.is_number else LogisticRegression(max_iter=1000)
    steps = [("scale", StandardScaler()), ("model", linear)]
    models = [(steps, {"model__alpha": np.logspace(3, -2, 6)})]
    if rows.images is None:
        x = rows.table.drop(columns=chosen.label)
        models = [([("code", _one_hot()), *steps], models[0][1]), _boosting(chosen.is_number)]
    else:
        x = pd.DataFrame(features(name, rows.images))
    scoring = "neg_mean_absolute_error" if chosen.is_number else "accuracy"

    def error(steps, grid, train, test):
        folds = chosen.split(rows, train)[: 1 if len(x) > LARGE else None]
        tuned = GridSearchCV(Pipeline(steps), grid, cv=folds, scoring=scoring)
        score = tuned.fit(x.iloc[train], labels[train]).score(x.iloc[test], labels[test])
        return -score if chosen.is_number else 1 - score

    return min(np.mean([error(*model, *pair) for pair in divisions]) for model in models)


def _one_hot():
    numbers = make_column_selector(dtype_include="number")
    text = OneHotEncoder(handle_unknown="ignore", min_frequency=5, sparse_output=False)
    return make_column_transformer((SimpleImputer(add_indicator=True), numbers), remainder=text)


def _boosting(is_number):
    grid = {"model__min_samples_leaf": [5, 20], "model__max_features": [0.3, 1.0]}
    if is_number:
        model = HistGradientBoostingRegressor(random_state=0)
        grid["model__loss"] = ["squared_error", "absolute_error", "gamma"]
    else:
        model = HistGradientBoostingClassifier(random_state=0)
    return [("code", _one_hot()), ("model", model)], grid


@torch.inference_mode()
def features(name, samples):
    """The class token of each view."""
    if (path := WORK / f"suite/{name}.npy").exists():
        return np.load(path)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModel.from_pretrained(BACKBONE, dtype=torch.float32).eval().to(device)
    side, tokens = 112 if len(samples) > LARGE else 224, []
    views = samples.reshape(-1, *samples.shape[-3:]) if samples.ndim > 1 else samples
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        for batch in batched(views, 16 * 224**2 // side**2, strict=False):
            pixels = np.stack([_pixels(image, side) for image in batch])
            planes = torch.from_numpy(pixels).movedim(3, 1).to(device)
            tokens.append(model(planes).pooler_output.float().cpu())
    np.save(path, found := torch.cat(tokens).reshape(len(samples), -1).numpy())
    return found


def _pixels(image, side):
    opened = Image.open(image) if isinstance(image, str) else Image.fromarray(image.squeeze())
    resized = opened.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
    return (np.asarray(resized) / np.float32(255) - MEAN) / DEVIATION
