"""The settings that train another model like one that exists."""

from typing import Any

from npga.inputs.names import fold
from npga.inputs.sources import Columns, Source
from npga.inputs.spec import RowSpec, Target
from npga.store.manifest import Manifest
from npga.training.config import Config, Recipe

_OF_THE_RUN = {"device", "max_ms", "columns", "recipe", "partners"}
_SEARCHED = ("depth", "view", "normalisation", "crop", "flip", "rotate")
"""What format 1's search chose. It recorded its choices only within the whole recipe."""


def settings_like(manifest: Manifest) -> dict[str, Any]:
    """Its recipes as they were chosen. What follows from the data, such as steps, follows anew."""
    config = manifest.config
    whole = (config["recipe"], *config.get("partners", ()))
    recipe, *partners = config.get("chosen") or map(_choices_in, whole)
    kept = {name: config[name] for name in Config.model_fields.keys() & config.keys() - _OF_THE_RUN}
    return kept | {"search": False, "recipe": recipe, "partners": partners}


def columns_like(manifest: Manifest, source: Source, asked: Columns) -> Columns:
    """Its roles, for each column that `asked` is silent on. A column that is new has none."""
    old, spec = Columns.model_validate(manifest.config.get("columns", {})), manifest.input
    labels = _labels_like(manifest, source, asked, old)
    named = (labels["label"], *labels["more_labels"], asked.group, *asked.factors)
    typed = (*named, *asked.ignore, *asked.features, *asked.views)
    present = {fold(name) for name in source.names}
    taken = {
        fold(each if fold(each) in present else each.rpartition(":")[0]) for each in typed if each
    }

    def free(*names: str) -> list[str]:
        return [name for name in names if fold(name) not in taken]

    groups = free(*(name for name, role in manifest.roles.items() if role == "group"))
    factors = (_typed(factor) for factor in manifest.factors if free(factor.name))
    columns = labels | {
        "factors": (*factors, *asked.factors),
        "group": asked.group or next(iter(groups), None),
        "views": asked.views or old.views,
    }
    if isinstance(spec, RowSpec) and source.head.array is None:
        kinds = {each.column: f"{each.column}:discrete" for each in spec.categories}
        columns["features"] = (*(kinds.get(n, n) for n in free(*spec.columns)), *asked.features)
        used = {*spec.columns, *groups, *(factor.name for factor in manifest.factors)}
        if not labels["label"]:  # Training finds one by its name, or checks that it has one class.
            used |= set(source.label_columns) - set(old.ignore)
        unused = (name for name in free(*source.names) if fold(name) not in map(fold, used))
        columns["ignore"] = (*unused, *asked.ignore)
    return asked.model_copy(update=columns)


def _labels_like(
    manifest: Manifest, source: Source, asked: Columns, old: Columns
) -> dict[str, Any]:
    """The first label may go by another name now, as class folders call theirs `label`."""
    if asked.label or asked.unlabelled:
        return {"label": asked.label, "more_labels": asked.more_labels}
    if not manifest.label:
        is_trained = bool(manifest.outputs[1:])  # A plain backbone says nothing of labels.
        unlabelled = (old.unlabelled or "no-label") if is_trained else None
        return {"label": old.label, "more_labels": (), "unlabelled": unlabelled}
    first, *more = manifest.labels
    if fold(first.name) not in map(fold, source.names) and len(source.label_columns) == 1:
        first = first.model_copy(update={"name": source.label_columns[0]})
    return {"label": _typed(first), "more_labels": tuple(map(_typed, more))}


def _typed(target: Target) -> str:
    return f"{target.name}:{target.kind}" + (f"={target.period!r}" if target.period else "")


def _choices_in(whole: dict[str, Any]) -> dict[str, Any]:
    plain = Recipe().model_dump()
    changed = (name for name in _SEARCHED if whole.get(name) not in (None, plain.get(name)))
    return {name: whole[name] for name in ("encoder", "backbone", *changed) if name in whole}
