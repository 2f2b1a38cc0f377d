"""What users would do without npga. Each baseline is tuned on folds of its training rows."""

from itertools import batched

import numpy as np
import torch
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

from benchmarks.harness import WORK

BACKBONE = "facebook/dinov2-small"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
LARGE = 10_000
"""Sets of more samples than this get 112 pixels and one fold, which takes minutes and not hours."""


def baseline_error(name, chosen, rows, divisions):
    """The mean over the divisions. For a table, the better of the two models."""
    labels = rows.table[chosen.label].to_numpy()
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    models = [(logistic, {"logisticregression__alpha": np.logspace(3, -2, 6)})]
    if rows.images is None:
        x = rows.table.drop(columns=chosen.label).to_numpy()
        trees = {"min_samples_leaf": [5, 20], "max_features": [0.3, 1.0]}
        models.append((HistGradientBoostingClassifier(random_state=0), trees))
    else:
        x = features(name, rows.images)

    def error(model, grid, train, test):
        folds = chosen.split(rows, train)[: 1 if len(x) > LARGE else None]
        tuned = GridSearchCV(model, grid, cv=folds).fit(x[train], labels[train])
        return 1 - tuned.score(x[test], labels[test])

    return min(np.mean([error(*model, *pair) for pair in divisions]) for model in models)


@torch.inference_mode()
def features(name, samples):
    """The class token of each view."""
    if (path := WORK / f"suite/{name}.npy").exists():
        return np.load(path)
    model = AutoModel.from_pretrained(BACKBONE).eval()
    side, tokens = 112 if len(samples) > LARGE else 224, []
    views = samples.reshape(-1, *samples.shape[-3:]) if samples.ndim > 1 else samples
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        for batch in batched(views, 16 * 224**2 // side**2, strict=False):
            pixels = np.stack([_pixels(image, side) for image in batch])
            tokens.append(model(torch.from_numpy(pixels).movedim(3, 1)).pooler_output.float())
    np.save(path, found := torch.cat(tokens).reshape(len(samples), -1).numpy())
    return found


def _pixels(image, side):
    opened = Image.open(image) if isinstance(image, str) else Image.fromarray(image.squeeze())
    resized = opened.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
    return (np.asarray(resized) / np.float32(255) - MEAN) / DEVIATION
