"""The check for a backbone's int8 graph. Its codes are further off, so their use is judged."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from npga.errors import TrainingError
from npga.inputs.spec import Array
from npga.runtime.sessions import open_session
from npga.store.manifest import Distance, Int8Gate
from npga.training.data.rows import at_most
from npga.training.ensemble import Member
from npga.training.readouts.linear import ridge_probe

MEAN_DISTANCE = 0.12
_ROWS = 200
_PRECISIONS = ("float32", "int8")


def check(member: Member, rounded: bytes) -> Int8Gate:
    """On rows that a validation fit held out, so that the errors are those of new samples."""
    data, fold = member.context.data, member.validation.folds[0]
    rows = at_most(fold.rows.held_out[data.label.known[fold.rows.held_out]], _ROWS)
    samples, values = data.some(member.spec, rows), data.label.values[rows]
    as_served = partial(member.encoder.inputs_as_served, samples)
    inputs = [
        member.context.once((check, fold.network), partial(as_served, False)),
        as_served(True),
    ]
    wanted, found = map(member.encoder.encode, inputs)
    served = torch.from_numpy(open_session(rounded).run(["codes"], {"x": samples[:2]})[0])
    if not torch.allclose(served, found[:2].cpu(), atol=0.01 * float(found.abs().max())):
        raise TrainingError("the int8 graph differs from the one that was measured")
    parts = member.final.network.parts
    distances = {name: _distance(wanted, found, member.final.codes, p) for name, p in parts.items()}
    whole = _distance(wanted, found, member.final.codes, slice(None))

    codes = dict(zip(_PRECISIONS, map(fold.network.encoder.encode, inputs), strict=True))
    readout = member.validation.label.readout(fold)
    predicted = {name: data.label.predict(readout(own).cpu()) for name, own in codes.items()}
    errors = {name: data.label.errors(own, values) for name, own in predicted.items()}
    pairs = [("int8", "float32")]
    if len(rows) > 1:
        for fitted, used in np.ndindex(2, 2):
            a, b = _PRECISIONS[fitted], _PRECISIONS[used]
            errors[f"{a} on {b}"] = _probe_errors(member, codes[a], codes[b], values)
        pairs += [("float32 on int8", "float32 on float32"), ("int8 on float32", "int8 on int8")]
    harmless = all(_within_noise(errors[a] - errors[b]) for a, b in pairs)
    same = float(np.mean(np.equal(*map(data.label.decode, predicted.values()))))
    return Int8Gate(
        passed=harmless and whole.mean <= MEAN_DISTANCE,
        rows=len(rows),
        agreement=same if len(data.label.target.classes) > 1 else None,
        distances=distances,
        whole=whole,
        errors={name: float(own.mean()) for name, own in errors.items()},
    )


def _distance(wanted: Tensor, found: Tensor, training: Tensor, part: slice) -> Distance:
    spread = training[:, part].var(dim=0, correction=0).sum().sqrt() + 1e-12
    relative = (found - wanted)[:, part].norm(dim=1) / spread
    return Distance(mean=float(relative.mean()), worst=float(relative.max()))


def _probe_errors(member: Member, fitted: Tensor, used: Tensor, values: Array) -> Array:
    """Each half of the rows, as judged by a ridge regression on the other half."""
    label, errors = member.context.data.label, np.empty(len(values))
    for seen, unseen in (np.s_[::2, 1::2], np.s_[1::2, ::2]):
        predicted = ridge_probe(fitted[seen], label.wanted(values[seen]), used[unseen])
        errors[unseen] = label.errors(predicted, values[unseen])
    return errors


def _within_noise(gaps: Array) -> bool:
    """Three standard errors, since three such checks must all pass."""
    return bool(gaps.sum() <= 3 * np.linalg.norm(gaps))
