"""Which column is the label, a factor, an image or a feature. What is ambiguous is refused."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npga.errors import InputError
from npga.inputs.cells import count_cells, holds_images, parse_numbers, text
from npga.inputs.folders import SUBFOLDER
from npga.inputs.names import (
    find_columns,
    is_identifier,
    listing,
    may_count_rows,
)
from npga.inputs.sources import Columns, Source
from npga.inputs.tables import one_hot_fault
from npga.inputs.values import category_of, is_missing
from npga.training.data.features import kind_of
from npga.training.targets import KINDS
from npga.training.targets.base import Observed
from npga.training.targets.classes import Classes

_FEW_CLASSES = 20
"""So few numbers name classes. More may be measurements."""


@dataclass(frozen=True)
class Roles:
    """The role of every column, in the table's order, and the targets that they hold."""

    of: dict[str, str]
    label: Observed
    more_labels: tuple[Observed, ...]
    factors: tuple[Observed, ...]
    group: str | None
    views: tuple[str, ...]
    is_one_class: bool
    asked_for: dict[str, str | None]
    """The columns that the user named as features, each with the kind that was given."""

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name, role in self.of.items() if role == "feature")


def assign_roles(source: Source, asked: Columns) -> Roles:
    """Give each column the role that was asked for, or else the one that its contents show."""
    given: dict[str, str] = {}

    def claim(typed: str, role: str) -> str:
        [name] = find_columns([typed], source.names)
        if given.setdefault(name, role) != role:
            raise InputError(f"column {name!r} is given two roles: {given[name]} and {role}")
        return name

    array = source.head.array
    for name in asked.ignore:
        claim(name, "ignored")
    asked_for: dict[str, str | None] = dict.fromkeys(asked.features)
    if array is None or array.ndim > 2:
        parsed = (_parse_feature(source, typed) for typed in asked.features)
        asked_for = {claim(name, "feature"): kind for name, kind in parsed}
    label, *more = _read_labels(source, asked)
    for name in (each.target.name for each in (label, *more) if each.target.name):
        if given.get(name) == "label":
            raise InputError(f"column {name!r} is given as a label twice")
        claim(name, "label")
    if asked.group == SUBFOLDER and source.columns.label and SUBFOLDER not in source.names:
        raise InputError(f"--group folder: no class of {source.name} has subfolders")
    group = claim(asked.group, "group") if asked.group else None
    # A named set's own roles fill in only what the user left open.
    own = (typed for typed in source.columns.factors if _parse(source, typed)[0] not in given)
    factors = {}
    for typed in asked.factors or own:
        factor = read_factor(source, typed)
        factors[claim(factor.target.name, f"{factor.kind} factor")] = factor
    if group is None and source.columns.group and source.columns.group not in given:
        group = claim(source.columns.group, "group")

    for name in source.label_columns if asked.unlabelled else ():
        given.setdefault(name, "ignored")
    if asked.unlabelled and asked.label:
        claim(_parse(source, asked.label)[0], "ignored")

    views = asked.views or source.columns.views
    if array is None:
        free = [name for name in source.names if name not in given]
        named = views or [name for name in free if holds_images(source, name)]
        views = tuple(claim(name, "image") for name in named)
    has_samples = views or array is not None
    roles = {
        name: given.get(name) or ("unused" if has_samples else _feature_role(source, name))
        for name in source.names
    }
    if has_samples and "feature" in roles.values():
        raise InputError("a model takes images or feature columns, not both; leave out --feature")
    if not has_samples and "feature" not in roles.values():
        raise InputError(f"{source.name} has no column of image paths and none of features")
    is_one_class = asked.unlabelled == "one-class"
    return Roles(
        roles, label, tuple(more), tuple(factors.values()), group, views, is_one_class, asked_for
    )


def read_factor(source: Source, typed: str) -> Observed:
    """COL or COL:KIND. Without a kind, text is discrete and fractions are continuous."""
    name, kind, option = _parse(source, typed)
    return KINDS[kind or _likely_kind(source, name)].read(source, name, option)


def _parse(source: Source, typed: str) -> tuple[str, str | None, str | None]:
    """COL[:KIND[=OPTION]]"""
    column, colon, rest = typed.rpartition(":")
    kind, _, option = rest.lower().partition("=")
    if colon and kind in KINDS:
        return find_columns([column], source.names)[0], kind, option or None
    if typed not in source.names and column in source.names:
        raise InputError(f"in {typed!r}, the kind must be one of {listing(KINDS)}")
    return find_columns([typed], source.names)[0], None, None


def _parse_feature(source: Source, typed: str) -> tuple[str, str | None]:
    name, kind, _ = _parse(source, typed)
    if kind not in (None, "discrete"):
        raise InputError(f"in {typed!r}, a feature's kind can only be discrete")
    return name, kind


def _likely_kind(source: Source, name: str) -> str:
    parsed = [parse_numbers(source, chunk, name) for chunk in source.chunks()]
    values, is_text = map(np.concatenate, zip(*parsed, strict=True))
    values = values[np.isfinite(values)]
    if is_text.sum() >= len(values) or np.isin(values, (0, 1)).all():
        return "discrete"
    if (values % 1).any():
        return "continuous"
    raise InputError(
        f"factor {name!r} holds whole numbers, so say which it is: "
        f"{name}:discrete, {name}:continuous or {name}:periodic=360"
    )


def _read_labels(source: Source, asked: Columns) -> list[Observed]:
    if not asked.unlabelled:
        typed = (asked.label or _find_label(source), *asked.more_labels)
        return [_read_label(source, each) for each in typed]
    if asked.label and asked.unlabelled == "no-label":
        raise InputError("--no-label and --label cannot go together")
    found = [_parse(source, asked.label)[0]] if asked.label else source.label_columns
    for name in set(found) - set(asked.ignore) if asked.unlabelled == "one-class" else ():
        if len(classes := Classes.read(source, name, None).target.classes) > 1:
            raise InputError(
                f"--one-class learns from usual samples alone, but column {name!r} holds "
                f"{listing(classes)}; keep only one, or say --ignore {name}"
            )
    return [Classes.absent(sum(map(len, source.chunks())))]


def _read_label(source: Source, typed: str) -> Observed:
    """Without a kind it holds classes, unless it is numbers that look like measurements."""
    name, kind, option = _parse(source, typed)
    label = KINDS[kind or "discrete"].read(source, name, option)
    if kind or name == source.columns.label or not _is_measurement(label):
        return label
    if _are_numbers(label.target.classes):
        return KINDS["continuous"].read(source, name, None)
    raise InputError(
        f"the label {name!r} has {len(label.target.classes):,} different values in "
        f"{label.known.sum():,} rows, as an identifier would. If they name classes, say "
        f"--label {name}:discrete"
    )


def _find_label(source: Source) -> str:
    if len(found := source.label_columns) != 1:
        fault = one_hot_fault(source)
        cause = f"{source.name} has no label: {fault}; " if fault else ""
        raise InputError(
            f"{cause}say with --label which column is the label: {listing(found or source.names)}; "
            "or train without one, with --no-label or --one-class"
        )
    return found[0]


def _are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", name) for name in names)


def _is_measurement(label: Observed) -> bool:
    """Many fractions, or whole numbers that are neither numbered from the start nor all common."""
    classes, counts = label.target.classes, np.bincount(label.values[label.known].astype(int))
    if 2 * len(classes) > max(_FEW_CLASSES, int(counts.sum())):
        return True
    if len(classes) <= _FEW_CLASSES or not _are_numbers(classes):
        return False
    values = np.array([float(name.replace(",", ".")) for name in classes])
    numbered = values.min() in (0, 1) and values.max() <= len(values)
    uneven = counts.min() == 1 or 2 * counts.min() < np.median(counts)
    return bool((values % 1).any() or (not numbered and uneven))


def _feature_role(source: Source, name: str) -> str:
    values, is_text = parse_numbers(source, source.head, name)
    known = values[np.isfinite(values)]
    if not (len(known) or is_text.any()) and all(
        map(is_missing, count_cells(source, [name])[name])
    ):
        return "empty"
    if is_text.any():
        counts = Counter(text(source.head, name))
        if (kind := kind_of(counts, source.notation)) == "date":
            return "feature"
        if kind == "discrete":
            return _text_role(name, Counter(map(category_of, counts.elements())))
    if (known % 1).any():
        return "feature"
    distinct, falls = len(np.unique(known)) == len(known), np.count_nonzero(np.diff(known) <= 0)
    counts_rows = falls <= len(known) // 20 or (distinct and np.ptp(known) < 2 * len(known))
    if is_identifier(name) or (may_count_rows(name) and counts_rows):
        return "identifier"
    if len(known) >= 20 and distinct and (counts_rows or may_count_rows(name)):
        raise InputError(
            f"column {name!r} numbers the rows, as an identifier would; "
            f"say --ignore {name} or --feature {name}"
        )
    return "feature"


def _text_role(name: str, counts: Counter[str]) -> str:
    """Names and free text recur too seldom to learn from."""
    filled = [count for cell, count in counts.items() if cell]
    rare = len(filled) == sum(filled) or 2 * len(filled) > max(2 * _FEW_CLASSES, sum(filled))
    return "identifier" if rare or is_identifier(name) else "feature"
