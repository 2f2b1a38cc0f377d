import os
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from npga.training.config import Recipe
from npga.training.data.rows import Split
from npga.training.fit.loop import fit
from npga.training.run.checkpoints import KEPT_DAYS, Checkpoints, sweep
from npga.training.run.context import Context
from tests import samples
from tests.recipes import CONV, DENSE, Interrupting

SPLIT = Split(np.arange(180), np.arange(180, 240))


def test_a_fit_stops_when_its_held_out_error_rises_and_keeps_the_earlier_weights(monkeypatch):
    seen, errors = [], iter([0.3, 0.1, 0.5, 0.6])

    def probe(self):
        seen.append(self.network.encoder.weight.detach().clone())
        return next(errors), 0.03

    monkeypatch.setattr("npga.training.fit.loop._Fit._probe", probe)
    network, history = fit(Context(samples.row_set()), Recipe(**DENSE | {"steps": 50}), SPLIT)
    assert (history.step, history.kept) == (40, 20)
    assert torch.equal(network.encoder.weight, seen[1])


@pytest.mark.parametrize(
    "changes", [CONV, DENSE | {"optimiser": "conjugate", "steps": 12}], ids=["adamw", "conjugate"]
)
def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch, changes):
    monkeypatch.setattr("npga.training.run.checkpoints.INTERVAL", 0)
    context, recipe = Context(samples.picture_set()), Recipe(**changes)
    whole, history = fit(context, recipe, SPLIT)
    saving = replace(context, checkpoints=Checkpoints(tmp_path, resume=True))
    with pytest.raises(KeyboardInterrupt):
        fit(replace(saving, progress=Interrupting(0.55)), recipe, SPLIT)
    assert saving.checkpoints.load(next(tmp_path.iterdir()).stem)[1]["step"] > 0
    resumed, same = fit(saving, recipe, SPLIT)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert same == history


def test_checkpoints_are_kept_for_thirty_days_after_their_last_change(tmp_path):
    for name, days in (("recent", KEPT_DAYS - 1), ("stale", KEPT_DAYS + 1)):
        Checkpoints(tmp_path / name).save("fit", {}, {})
        os.utime(tmp_path / name / "fit.safetensors", (0, time.time() - days * 86400))
        os.utime(tmp_path / name, (0, 0))
    sweep(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["recent"]
