"""Temperature scaling (Guo and others, 2017)."""

import math

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array

_LOG_TEMPERATURES = (-4, 4)


def fit_temperature(logits: Tensor, labels: Array, weights: Array | None = None) -> float:
    """The T that makes softmax(logits / T) likeliest.

    Labels are smoothed by one count, as in Platt scaling, so that a held-out set with no
    mistake in it does not drive the probabilities to certainty.
    """
    right, doubt = torch.from_numpy(labels).long(), 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        losses = functional.cross_entropy(scaled, right, reduction="none", label_smoothing=doubt)
        return float(np.average(losses.numpy(), weights=weights))

    return math.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, options={"xatol": 2e-3}).x)
