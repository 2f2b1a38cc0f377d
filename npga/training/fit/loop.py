"""One fit: minibatch steps, a watch on held-out rows, and checkpoints."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from npga.errors import TrainingError
from npga.training.config import Recipe
from npga.training.data.rows import Split, at_most
from npga.training.encoders import ENCODERS
from npga.training.fit.minibatches import Minibatches, balanced
from npga.training.fit.optimisers import ConjugateGradients, OneCycle
from npga.training.method.objective import Network
from npga.training.preprocessing.augment import augment, swap_statistics
from npga.training.preprocessing.normalisation import Sample
from npga.training.readouts.linear import ridge_probe
from npga.training.run import ranks
from npga.training.run.checkpoints import digest
from npga.training.run.context import Context

_CHECKS = 5
STRETCHES = 50
"""A fit stops this often, to note its loss and perhaps to save itself."""
_OPERATIONS_A_SECOND = 120e9
"""Two x86 cores without bf16. Planning by this, and not by the clock, lets a seed fix a model."""
_STATISTICS_VALUES = 2**24
"""The normalisation's statistics and any principal axes come from this many input values."""


@dataclass
class History:
    step: int = 0
    losses: list[list[float]] = field(default_factory=list)
    """Step, then the reconstruction and guidance terms for one row."""
    errors: list[list[float]] = field(default_factory=list)
    """Step, then a ridge probe's error on the held-out rows."""
    kept: int | None = None
    """The step whose weights were kept, once the fit is over."""


def fit(
    context: Context, recipe: Recipe, split: Split, watch: bool = True
) -> tuple[Network, History]:
    """Train on `split.train`, and with `watch` stop early if the held-out error clearly rises."""
    state = _Fit(
        context, recipe, split, watch and context.data.has_label and len(split.held_out) > 0
    )
    context.progress.advance(state.history.step / recipe.steps if recipe.steps else 1)
    while state.history.kept is None:
        state.run_stretch()
    return state.network.eval(), state.history


def checkpoint_key(recipe: Recipe, split: Split) -> str:
    return digest(recipe.model_dump_json(), split.train, split.held_out)


def step_seconds(context: Context, recipe: Recipe) -> float:
    """A step's time, from its arithmetic: a fixed cost, the GPs' and the encoder's."""
    rows = min(recipe.batch, len(context.data))
    heads = len(context.data.targets) * (8e-4 + 6e-11 * rows**3)
    work = rows * ENCODERS[recipe.encoder].operations(context, recipe)
    return 1e-3 + heads + work / _OPERATIONS_A_SECOND


class _Fit:
    def __init__(self, context: Context, recipe: Recipe, split: Split, watch: bool) -> None:
        self.context, self.recipe, self.split, self.watch = context, recipe, split, watch
        data, device, encoder = context.data, context.device, ENCODERS[recipe.encoder]
        self.samples = encoder.training_inputs(context, recipe, split.rows)
        self.targets = [observed.target for observed in data.targets]
        seen = at_most(split.train, max(256, _STATISTICS_VALUES // self.samples[0].size))
        sample = Sample(
            encoder.training_spec(context, recipe),
            torch.from_numpy(self.samples[seen]),
            torch.from_numpy(data.label.values[seen]),
            len(data.label.target.classes),
        )
        self.network = Network(context, recipe, sample).to(device)
        self.network.encoder.solve(self.samples, split.train)
        rows = balanced(data.label, split.train) if recipe.balance else split.train
        self.batches = Minibatches(data, self.samples, rows, recipe.batch, context.seed, device)
        self.noise = torch.Generator(device)
        adam = recipe.optimiser == "adamw"
        self.optimiser = OneCycle(self.network) if adam else ConjugateGradients(self.network)
        self.bfloat16 = recipe.precision == "bfloat16" or (
            recipe.precision == "auto" and adam and ranks.has_bfloat16(device)
        )
        self.best = {name: value.clone() for name, value in self.network.state_dict().items()}
        self.history = History(kept=None if recipe.steps else 0)
        self.key = checkpoint_key(recipe, split)
        if context.checkpoints and (saved := ranks.agreed(context.checkpoints.load(self.key))):
            for name, value in self._tensors().items():
                value.copy_(saved[0][name])
            self.history = History(**saved[1])

    def run_stretch(self) -> None:
        """The steps up to the next point of the learning curve, with no wait for the device."""
        history, steps = self.history, self.recipe.steps
        start = history.step
        history.step = min(steps, start + math.ceil(steps / STRETCHES))
        losses = torch.stack([self._step(step) for step in range(start, history.step)]).mean(dim=0)
        if not losses.isfinite().all():
            raise TrainingError(
                f"training diverged by step {history.step}; lower recipe.learning_rate"
            )
        history.losses.append([history.step, *(losses / self.batches.size).tolist()])
        ranks.average(self.network.buffers())
        if history.step * _CHECKS // steps > start * _CHECKS // steps:
            self._check()
        saver = self.context.checkpoints
        if saver and saver.due and ranks.rank() == 0:
            saver.save(self.key, self._tensors(), vars(history))

    def _step(self, step: int) -> Tensor:
        network, recipe = self.network, self.recipe
        seed = hash((self.context.seed, ranks.rank(), step)) % 2**63
        x, values = self.batches[step]
        inputs = network.encoder.normaliser(x)
        draws, window = self.noise.manual_seed(seed), network.encoder.window
        inputs, values = augment(inputs, values, self.targets, recipe, draws, window)
        if recipe.swap:
            inputs, values = swap_statistics(inputs, values, len(self.context.data.labels))

        def evaluate() -> Tensor:
            network.zero_grad()
            with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16):
                losses: Tensor = network(inputs, values, self.noise.manual_seed(seed + 1))
            torch.autograd.backward(losses.sum())
            ranks.average([losses, *(p.grad for p in network.parameters() if p.grad is not None)])
            return losses.detach()

        losses = self.optimiser.step(evaluate, (step + 0.5) / recipe.steps)
        self.context.progress.advance(1 / recipe.steps)
        return losses

    def _check(self) -> None:
        """Keep the latest weights unless they are worse than the best by more than chance."""
        history, patience = self.history, self.recipe.patience
        if self.watch:
            error, tolerance = ranks.agreed(self._probe())
            history.errors.append([history.step, error])
            least = min(error for _, error in history.errors)
            good = [int(step) for step, error in history.errors if error <= least + tolerance]
            if patience and good[-1] != history.step:
                since = sum(step > good[-1] for step, _ in history.errors)
                if since >= patience or history.step == self.recipe.steps:
                    self.network.load_state_dict(self.best)
                    history.kept = good[-1]
                return
        for name, value in self.network.state_dict().items():
            self.best[name].copy_(value)
        if history.step == self.recipe.steps:
            history.kept = history.step

    def _probe(self) -> tuple[float, float]:
        """The error and three standard errors, from few enough rows to cost a few percent."""
        label = self.context.data.label
        most = int(np.clip(self.recipe.steps * self.batches.size / 100, 200, 1500))
        train = at_most(self.split.train[label.known[self.split.train]], most)
        held_out = at_most(self.split.held_out[label.known[self.split.held_out]], most)
        codes = [self.network.encoder.encode(self.samples, rows) for rows in (train, held_out)]
        predicted = ridge_probe(codes[0], label.unexplained(train), codes[1])
        errors = label.weights(held_out) * label.errors(predicted, label.values[held_out])
        return float(errors.mean()), 3 * float(errors.std()) / math.sqrt(len(errors))

    def _tensors(self) -> dict[str, Tensor]:
        groups = {
            "network": self.network.state_dict(),
            "best": self.best,
            "optimiser": self.optimiser.state,
        }
        return {
            f"{g}.{name}": value for g, group in groups.items() for name, value in group.items()
        }
