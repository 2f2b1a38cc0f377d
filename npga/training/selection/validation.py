"""Fits on folds, each run once, with a record of their errors and their time."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from npga.training.data.rows import Split
from npga.training.encoders import ENCODERS
from npga.training.fit.loop import step_seconds
from npga.training.run import ranks
from npga.training.run.context import Context
from npga.training.selection.candidates import Candidate
from npga.training.selection.folds import fit_fold
from npga.training.selection.plan import Plan
from npga.training.selection.results import Result, is_brief
from npga.training.selection.scores import score

_SCORED_ROWS = 8000
"""Between them, the readouts of a candidate's folds are fitted on at most this many rows."""
_LEAST_SCORED_ROWS = 1500


@dataclass
class Validator:
    context: Context
    plan: Plan
    record: list[tuple[str, int, float]] = field(default_factory=list)
    """Each result's name, steps and held-out error."""
    _done: dict[tuple[str, int, int | None], Result] = field(default_factory=dict)
    _planned: float = 0
    _clocked: float = 0
    _started: float = field(default_factory=time.monotonic)

    def heat(self, candidate: Candidate, steps: int) -> Result:
        """One round of the race. Scoring is kept to a fraction of the fit's own work."""
        rows = max(_LEAST_SCORED_ROWS, steps * candidate.recipe.batch // 8) if steps else None
        return self._run(candidate, steps, self.plan.race_splits, rows or _SCORED_ROWS)

    def validate(self, candidate: Candidate, has_won: bool = False) -> Result:
        """On every fold, and at full length unless a refit needs the time."""
        plan, config, steps = self.plan, self.plan.config, candidate.recipe.steps
        if not plan.refit:
            most = None if steps else _SCORED_ROWS
            return self._run(candidate, steps, plan.splits, most, has_won)
        if steps:
            each = self.in_planned_time(plan.validation_seconds) / len(plan.splits)
            wanted = math.ceil(each / step_seconds(self.context, candidate.recipe))
            wanted = round(config.rehearsal_share * steps) if config.rehearsal_share else wanted
            steps = min(steps, config.rehearsal or max(1, wanted))
        return self._run(candidate, steps, plan.splits, _SCORED_ROWS, has_won)

    def in_planned_time(self, seconds: float) -> float:
        """Under the user's own budget, a machine that has proved quick gets more done in them."""
        if not (self.plan.config.minutes and self._planned):
            return seconds
        speed = self.context.settle(f"speed-{len(self.record)}", self._planned / self._clocked)
        return seconds * speed

    def final_seconds(self) -> float:
        """In planned time. Under the user's own budget, the race may have eaten into them."""
        plan, over = self.plan, 0.0
        if plan.config.minutes:
            spent = self.context.settle("spent", time.monotonic() - self._started)
            over = min(spent - plan.race_seconds, 0.75 * plan.final_seconds)
        return self.in_planned_time(plan.final_seconds - over)

    def _run(
        self,
        candidate: Candidate,
        steps: int,
        splits: Sequence[Split],
        most: int | None,
        has_won: bool = False,
    ) -> Result:
        context, recipe = self.context, candidate.recipe.changed({"steps": steps})
        screening = [] if has_won else self.plan.screening(context, recipe)
        affordable = self.plan.affordable_rows(context, recipe)
        splits = screening or [
            split.among(affordable) for split in self.plan.judging(recipe, splits)
        ]
        most = most and min(most, _SCORED_ROWS // len(splits), len(context.data))
        if (key := (recipe.model_dump_json(), 0 if screening else len(splits), most)) in self._done:
            return replace(self._done[key], candidate=candidate)
        # Decoding and features are not the fit's time.
        ENCODERS[recipe.encoder].training_inputs(context, recipe, splits[0].rows)
        context.progress.begin(candidate.name, len(splits))
        began = time.monotonic()
        watch = not is_brief(steps, candidate)  # A brief fit ends before it could overfit.
        folds = [fit_fold(context, recipe, split, most, watch) for split in splits]
        scores = (score(folds, each) for each in context.data.labels)
        label, *more = (replace(each, raw=ranks.agreed(each.raw)) for each in scores)
        if steps:
            self._planned += steps * len(folds) * step_seconds(context, recipe)
            self._clocked += time.monotonic() - began
        self.record.append((candidate.name, steps, label.error))
        length = f", {steps:,} steps" if steps else ""
        length += f", on {len(screening[0].train):,} rows" if screening else ""
        if context.data.has_label:
            error = label.observed.spelled(label.error)
            context.progress.say(f"  {error:>6}  {candidate.name}{length}")
        clusters = context.data.clusters(label.rows)
        self._done[key] = Result(candidate, steps, label, folds, clusters, more)
        return self._done[key]
