"""`auto`: short trials on held-out rows choose the settings that the user left open."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npga.inputs.spec import ImageSpec
from npga.training import ranks
from npga.training.data.dataset import Dataset
from npga.training.defaults import starting_recipe, step_seconds
from npga.training.loop import Context
from npga.training.plan import Plan
from npga.training.recipe import Changes, Normalisation, Recipe, merge, overlaps
from npga.training.splits import Split
from npga.training.trial import Trial
from npga.training.validation import fit_fold, judge

_PLANNED_TRIALS = 9
_LEAST_TRIAL_STEPS = 100
_CHEAP_TRIAL_STEPS = 200
_LINEAR_ROWS = 8000
_ROWS_OVER_FOLDS = 10_000
"""Several folds encode at most this many training rows between them."""
_NARROW = 64
"""Each class's covariance is worth estimating for this many columns, given as many rows a class."""
_UNAUGMENTED = {"crop": 1.0, "shift": 0.0, "zoom": 0.0}
_LEARNED = 0.05
"""Below this loss, augmentation plainly does not contradict the label. Dropping it would still
win a short trial, by learning sooner, so it is not tried."""


@dataclass
class Search:
    """Runs trials, and keeps their record and their cost."""

    context: Context
    plan: Plan
    fixed: Changes
    record: list[tuple[str, int, float]] = field(default_factory=list)
    """Each trial's description, steps and held-out error."""
    done: dict[tuple[str, int, int], Trial] = field(default_factory=dict)
    planned: float = 0
    clocked: float = 0
    started: float = field(default_factory=time.monotonic)

    @property
    def by_clock(self) -> bool:
        return bool(self.plan.config.minutes)

    @property
    def slowness(self) -> float:
        """The trials' time by the clock, over their time by the cost model."""
        return self.clocked / self.planned if self.planned else 1

    def preferred(self, encoder: str) -> str:
        if encoder != "auto":
            return encoder
        images = isinstance(self.context.data.spec, ImageSpec)
        return "conv" if images and self.fixed.get("normalisation") != "gradients" else "dense"

    def start(self, encoder: str, *changes: Changes) -> Recipe:
        settings = merge(self.fixed, *changes)
        return starting_recipe(encoder, self.context.data, settings, self.plan.final_seconds)

    def planned_for(self, recipe: Recipe, seconds: float) -> Recipe:
        """The recipe with the steps that suit its own cost, which a change may have altered."""
        if "steps" in self.fixed:
            return recipe
        settings = recipe.model_dump(exclude={"steps"})
        steps = starting_recipe(recipe.encoder, self.context.data, settings, seconds).steps
        return recipe.changed({"steps": steps})

    def run(
        self,
        description: str,
        recipe: Recipe,
        steps: int,
        splits: Sequence[Split],
        most: int | None = None,
    ) -> Trial:
        context, rows = self.context, len(self.context.data)
        shortened = recipe.changed({"steps": steps})
        if len(splits) > 1:
            most = min(most or rows, _ROWS_OVER_FOLDS // len(splits))
        # Trials encode only some of the rows. Where that is all of them, none is run twice.
        key = (shortened.model_dump_json(), len(splits), min(most or rows, rows))
        if key in self.done:
            return replace(self.done[key], recipe=recipe)
        context.progress.begin(description, len(splits))
        context.samples(recipe)
        began = time.monotonic()
        folds = [fit_fold(context, shortened, split, most) for split in splits]
        label = ranks.agreed(judge(folds, context.data.label))
        self.planned += 1.2 * steps * len(folds) * step_seconds(recipe, context.data)
        self.clocked += (time.monotonic() - began) * bool(steps)
        self.record.append((description, steps, label.error))
        context.progress.say(
            f"  {label.error:6.2%}  {description}" + f", {steps:,} steps" * bool(steps)
        )
        groups = label.rows if context.data.groups is None else context.data.groups[label.rows]
        _, subjects = np.unique(
            groups * len(label.target.classes) + label.values, return_inverse=True
        )
        self.done[key] = Trial(recipe, steps, label, folds, subjects)
        return self.done[key]

    def baseline(self, description: str) -> Trial:
        """Logistic regression on the raw input, whatever the user has fixed."""
        recipe = starting_recipe("linear", self.context.data, {}, 0)
        return self.run(description, recipe, 0, self.plan.splits, _LINEAR_ROWS)

    def finalists(self, encoder: str) -> list[Trial]:
        """The best of each encoder that is still in contention, the preferred one first."""
        main = self.preferred(encoder)
        leader = self._tune(self._try(main, self.start(main)))
        if encoder != "auto":
            return [leader]
        linear = self._try("linear", self.start("linear"))
        # Normalisation can rescue a linear model from far behind. On a large set, where trying
        # each takes time, the leader's choice has to show some promise first.
        if len(self.context.data) > _LINEAR_ROWS:
            linear = self._challenge(linear, {"normalisation": leader.recipe.normalisation})
            if linear.loss > 2 * leader.loss:
                return [leader]
        rivals = [linear := self._tune(linear)]
        if main == "conv" and linear.contends_with(leader):
            dense = self.start("dense", {"normalisation": linear.recipe.normalisation})
            rivals.insert(0, self._try("dense", dense))
        return [leader, *(rival for rival in rivals if rival.contends_with(leader))]

    def shortlist(self) -> list[Recipe]:
        """For few labelled images: the recipes that win there, the most frequent winner first."""
        linear = self._tune(self._try("linear", self.start("linear"))).recipe
        kinds = dict.fromkeys(["gradients", linear.normalisation])
        dense = [self.start("dense", {"normalisation": kind}) for kind in kinds]
        return [*dense, self.start("conv"), linear]

    def _try(self, description: str, recipe: Recipe) -> Trial:
        splits = self.plan.trial_splits
        each = self.plan.trial_seconds / _PLANNED_TRIALS / len(splits) / 1.2
        affordable = int(each / step_seconds(recipe, self.context.data))
        useful = max(_CHEAP_TRIAL_STEPS, recipe.steps // 3)
        least = _LEAST_TRIAL_STEPS if len(splits) <= 3 else _LEAST_TRIAL_STEPS // 2
        steps = min(recipe.steps, max(least, min(affordable, useful)))
        rows = max(1500, steps * recipe.batch // 8) if steps else _LINEAR_ROWS
        return self.run(description, recipe, steps, splits, rows)

    def _tune(self, best: Trial) -> Trial:
        """One change at a time, the likeliest to matter first, for as long as the budget lasts."""
        start = best.recipe
        for change in self._changes(start):
            if start.changed(change) == start or (change == _UNAUGMENTED and best.loss < _LEARNED):
                continue
            spent = time.monotonic() - self.started if self.by_clock else self.planned
            spent = self.context.settle(f"spent-{len(self.record)}", spent)
            if best.steps and spent > self.plan.trial_seconds:
                break
            best = self._challenge(best, change)
        return best

    def _challenge(self, best: Trial, change: Changes) -> Trial:
        recipe = best.recipe.changed(change)
        if overlaps(change, self.fixed) or recipe == best.recipe:
            return best
        if recipe.encoder == "linear":  # Its width follows its normalisation's.
            recipe = self.start("linear", change)
        recipe = self.planned_for(recipe, self.plan.final_seconds)
        trial = self._try(f"{recipe.encoder} with {describe(change)}", recipe)
        # An untrained linear model has no noise of its own, so any gain counts.
        return trial if (trial.beats(best) if trial.steps else trial.loss < best.loss) else best

    def _changes(self, recipe: Recipe) -> Iterator[Changes]:
        data, spec = self.context.data, self.context.spec(recipe)
        yield from ({"normalisation": kind} for kind in _normalisations(recipe, data))
        if recipe.encoder == "linear":
            return
        if recipe.encoder == "conv" and isinstance(spec, ImageSpec):
            if len(spec.views) == 1:  # A mirrored stereo pair is not one that a camera takes.
                yield {"flip": True}
            yield _UNAUGMENTED
            yield {"rotate": 180.0}
        else:
            yield {"alpha": 0.5, "unit_noise": 1.0, "corruption_level": 0.05}  # As in the paper.
        if data.factors:
            yield {"factors": {"weight": 0.02}}
        if len(data.label.target.classes) > 5:
            yield {"label": {"latent": 4}}
        side = math.isqrt(spec.height * spec.width) if isinstance(spec, ImageSpec) else 0
        if side >= 64:
            yield {"size": side * 2 // 3}


def _normalisations(recipe: Recipe, data: Dataset) -> Iterator[Normalisation]:
    if isinstance(data.spec, ImageSpec):
        yield from ("dataset", "local", "image", "log-local")
        # With more rows, gradients would lead in a short trial, only to lose to a full fit.
        if recipe.encoder != "conv" and len(data) <= _LINEAR_ROWS:
            yield "gradients"
        return
    columns, classes = data.spec.shape[0], len(data.label.target.classes)
    if columns <= _NARROW and columns * classes <= min(data.label.known.sum(), _NARROW**2):
        yield "classes"


def describe(change: Changes, prefix: str = "") -> str:
    return ", ".join(
        describe(value, f"{key}.") if isinstance(value, dict) else f"{prefix}{key} = {value}"
        for key, value in change.items()
    )
