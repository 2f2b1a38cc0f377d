"""The figures that a model's manifest reports."""

import math
from typing import Any

import numpy as np

from npga.evaluation.figures import per_class, worst_cell
from npga.inputs.spec import Array
from npga.training.data.confounding import tracking
from npga.training.ensemble import Ensemble
from npga.training.report.held_out import held_out_answers
from npga.training.selection.results import mean_and_error
from npga.training.selection.scores import Predictions

_Z = 1.96


def metrics(ensemble: Ensemble) -> dict[str, Any]:
    """They are weighted as if the labels and the guided factors were independent."""
    data, predictions = ensemble.main.context.data, ensemble.predictions
    label, labels = predictions[0], len(data.labels)
    found: dict[str, Any] = {"method": ensemble.main.method}
    if data.has_label:
        found |= _plain(label)
        least, most = _interval(label, data.clusters(label.rows))
        # Brief fits show only what the final one should at least do.
        found["is_upper_bound"] = any(member.validation.is_brief for member in ensemble.members)
        least *= not found["is_upper_bound"]
        found["interval"] = [1 - most, 1 - least] if "accuracy" in found else [least, most]
        found |= {f"baseline_{name}": value for name, value in _plain(ensemble.baseline).items()}
        found["tracking"] = {
            factor.target.name: tracking(data.label, factor) for factor in data.factors
        }
        if (answers := held_out_answers(ensemble)[0]).classes:
            found |= {"per_class": per_class(answers), "worst_cell": worst_cell(answers)}
        found["reweighted"] = data.label.confounding is not None
    if data.more_labels:
        found["labels"] = {each.observed.target.name: _plain(each) for each in predictions[:labels]}
    factors = (each for each in predictions[labels:] if len(each.rows))
    found["factor_errors"] = {each.observed.target.name: each.error for each in factors}
    if len(ensemble.members) > 1:
        found["member_weights"] = ensemble.weights
    return found | {"notes": ensemble.main.context.notes}


def _plain(label: Predictions) -> dict[str, float]:
    if not len(label.rows):
        return {}
    if label.observed.target.classes:
        return {"accuracy": 1 - label.error}
    return {"mean_absolute_error": label.error}


def _interval(label: Predictions, clusters: Array) -> tuple[float, float]:
    """The error's 95% interval: for a share Wilson's, at the effective number of rows."""
    error, deviation = mean_and_error(label.errors, label.weights, clusters)
    if not label.observed.target.classes:
        return max(0, error - _Z * deviation), error + _Z * deviation
    shares = np.bincount(clusters, label.weights) / len(clusters)
    count = error * (1 - error) / deviation**2 if deviation > 1e-9 else 1 / (shares @ shares)
    count = min(count, len(clusters) / np.mean(label.weights**2))
    middle = (error * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(max(0, error * (1 - error)) * count + _Z**2 / 4) / (count + _Z**2)
    return max(0, middle - reach), min(1, middle + reach)
