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
    typed = (asked.label, asked.group, *asked.factors, *asked.ignore, *asked.features, *asked.views)
    present = {fold(name) for name in source.names}
    taken = {
        fold(each if fold(each) in present else each.rpartition(":")[0]) for each in typed if each
    }

    def free(*names: str) -> list[str]:
        return [name for name in names if fold(name) not in taken]

    label = manifest.label.name if manifest.label else ""
    labels = [_typed(each) for each in manifest.labels if fold(each.name) in present]
    groups = free(*(name for name, role in manifest.roles.items() if role == "group"))
    factors = (_typed(factor) for factor in manifest.factors if free(factor.name))
    columns = {
        "label": asked.label or next(iter(labels), None),
        "more_labels": asked.more_labels if asked.label else tuple(labels[1:]),
        "unlabelled": asked.unlabelled or (None if asked.label else old.unlabelled),
        "factors": (*factors, *asked.factors),
        "group": asked.group or next(iter(groups), None),
        "views": asked.views or old.views,
    }
    if isinstance(spec, RowSpec) and source.head.array is None:
        kinds = {each.column: f"{each.column}:discrete" for each in spec.categories}
        columns["features"] = (*(kinds.get(n, n) for n in free(*spec.columns)), *asked.features)
        used = {*spec.columns, label, *groups, *(factor.name for factor in manifest.factors)}
        unused = (name for name in free(*source.names) if fold(name) not in map(fold, used))
        columns["ignore"] = (*unused, *asked.ignore)
    return asked.model_copy(update=columns)


def _typed(target: Target) -> str:
    return f"{target.name}:{target.kind}" + (f"={target.period!r}" if target.period else "")


def _choices_in(whole: dict[str, Any]) -> dict[str, Any]:
    plain = Recipe().model_dump()
    changed = (name for name in _SEARCHED if whole.get(name) not in (None, plain.get(name)))
    return {name: whole[name] for name in ("encoder", "backbone", *changed) if name in whole}
