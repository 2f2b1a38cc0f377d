"""Resuming from release 0.1's checkpoints.

A fit was saved under a hash of its recipe and its rows, and the recipe itself was not kept. So the
recipes that the release could have chosen are hashed in turn, until one matches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import isqrt

from npga.inputs.spec import ImageSpec
from npga.store.files import write_atomically
from npga.training.config import Changes, Recipe
from npga.training.data.rows import Split
from npga.training.encoders import ENCODERS
from npga.training.encoders.dense import defaults_for_rows
from npga.training.encoders.pretrained import PretrainedEncoder
from npga.training.fit.loop import STRETCHES, History, checkpoint_key
from npga.training.run import ranks
from npga.training.run.checkpoints import Checkpoints
from npga.training.run.context import Context
from npga.training.selection.candidates import Candidate, complete
from npga.training.selection.plan import Plan

_SEARCHED: tuple[Changes, ...] = (
    {"flip": True},
    {"crop": 1.0, "shift": 0.0, "zoom": 0.0, "whole": False},
    {"rotate": 180.0},
    {"alpha": 0.5, "unit_noise": 1.0, "corruption_level": 0.05},
    {"factors": {"weight": 0.02}},
    {"label": {"latent": 4}},
)
"""The changes that its search tried one by one, beside the normalisation and the size."""
_ON_FEATURES = {"encoder": "dense", "backbone": Recipe().backbone, "depth": None, "size": None}
"""How it wrote the recipe of the layer on a frozen backbone."""
_RESPELLED = {"weight_decay", "content", "corruption_level", "unit_noise"}


@dataclass(frozen=True)
class Resumed:
    candidate: Candidate
    plan: Plan
    is_final: bool
    """Whether the final fit had begun, which settles its steps."""


def resume(
    context: Context, plan: Plan, field: Sequence[Candidate], settings: Changes
) -> Resumed | None:
    """Copy the fits that can go on to where this run will look for them."""
    saver = context.checkpoints
    if not (saver and saver.resume and saver.released and saver.released.exists()):
        return None
    found = ranks.agreed(None if ranks.rank() else _adopt(context, plan, field, settings, saver))
    if not found:
        context.progress.say(
            f"The checkpoints in {saver.released} are from the middle of an earlier release's "
            "search, which cannot go on. They are left in place; starting afresh."
        )
        return None
    recipe, validation_steps, is_final = found
    saver.taken_over.append(saver.released)
    config = plan.config.model_copy(update={"rehearsal": validation_steps or plan.config.rehearsal})
    candidate = Candidate(recipe.encoder, recipe, None)
    if not is_final:  # The steps that were found are a validation fit's.
        candidate = replace(field[0], recipe=recipe.changed({"steps": field[0].recipe.steps}))
    return Resumed(candidate, replace(plan, config=config), is_final)


def _adopt(
    context: Context, plan: Plan, field: Sequence[Candidate], settings: Changes, saver: Checkpoints
) -> tuple[Recipe, int | None, bool] | None:
    assert saver.released
    released = Checkpoints(saver.released, resume=True)
    paths = saver.released.glob("?" * 24 + ".safetensors")
    histories = {path: History(**saved[1]) for path in paths if (saved := released.load(path.stem))}
    # The final fit comes last: it is the longest, and a refit has no held-out errors.
    order = sorted(histories, key=lambda p: (not histories[p].errors, histories[p].losses[0][0]))
    final = Split.everything(context.data) if plan.refit else plan.splits[0]
    searched = len(field) > 1
    if searched:
        order, splits, recipes = order[-2:], [final], list(_searched(context, field, settings))
    else:
        splits, recipes = [final, *plan.splits], [field[0].recipe]
    outcome: tuple[Recipe, int | None, bool] | None = None
    for path in order:
        if not (match := _identify(context, path.stem, histories[path], recipes, splits)):
            continue
        recipe, split = match
        if (
            searched
            and not plan.refit
            and 2 * recipe.steps < _planned(context, plan, recipe, field)
        ):
            continue  # A trial, on the fold that the final fit would have used.
        if not (new := saver.path(checkpoint_key(recipe, split))).exists():
            new.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(new, path.read_bytes())
        kept, steps, is_final = outcome or (recipe, None, False)
        outcome = (recipe, steps, True) if split is final else (kept, recipe.steps, is_final)
    return outcome


def _planned(context: Context, plan: Plan, recipe: Recipe, field: Sequence[Candidate]) -> int:
    alike = next(c for c in field if c.recipe.encoder == recipe.encoder and c.recipe.steps)
    return alike.within(context, plan.final_seconds).recipe.steps


def _identify(
    context: Context, key: str, history: History, recipes: Sequence[Recipe], splits: Sequence[Split]
) -> tuple[Recipe, Split] | None:
    stretch = int(history.losses[0][0])
    lengths = range(STRETCHES * (stretch - 1) + 1, STRETCHES * stretch + 1)
    for recipe in recipes:
        for spelled, steps, split in product(_spellings(context, recipe), lengths, splits):
            if checkpoint_key(spelled.model_copy(update={"steps": steps}), split) == key:
                return recipe.changed(
                    {"steps": steps}, spelled.model_dump(include=_RESPELLED)
                ), split
    return None


def _spellings(context: Context, recipe: Recipe) -> list[Recipe]:
    """As the release wrote it: with no `whole` or `content`, and other defaults for rows."""
    recipe = recipe.changed({"whole": False, "content": False})
    if ENCODERS[recipe.encoder] is PretrainedEncoder:
        recipe = recipe.changed(_ON_FEATURES)
    elif context.data.spec.kind == "images":
        return [recipe]
    decay = defaults_for_rows(context.data, Recipe(batch=recipe.batch))["weight_decay"]
    changes = ({"weight_decay": decay}, {"corruption_level": 0.1}, {"unit_noise": 0.3})
    return list({r.model_dump_json(): r for r in _with_any_of(recipe, changes)}.values())


def _with_any_of(recipe: Recipe, changes: Sequence[Changes]) -> Iterator[Recipe]:
    return (recipe.changed(*some) for some in product(*(({}, each) for each in changes)))


def _searched(context: Context, field: Sequence[Candidate], settings: Changes) -> Iterator[Recipe]:
    given = {name: value for name, value in settings.items() if name != "encoder"}
    for name in dict.fromkeys(c.recipe.encoder for c in field if c.recipe.steps):
        start, encoder = complete(context, {"encoder": name}, given).recipe, ENCODERS[name]
        options = [[{}, change] for change in _SEARCHED]
        options.append([{"normalisation": kind} for kind in encoder.normalisers(context)])
        if isinstance(spec := encoder.training_spec(context, start), ImageSpec):
            options.append([{}, {"size": max(1, isqrt(spec.height * spec.width) * 2 // 3)}])
        yield from (start.changed(*changes) for changes in product(*options))
