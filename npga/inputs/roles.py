"""Which column is the label, a factor, an image or a feature. What is ambiguous is refused."""

import re
from dataclasses import dataclass

import numpy as np

from npga.errors import InputError
from npga.inputs.cells import parse_numbers, text
from npga.inputs.images import SUFFIXES
from npga.inputs.names import find_columns, fold, listing
from npga.inputs.sources import Columns, Source
from npga.inputs.spec import Target

LABEL_NAMES = ("label", "class", "target", "y")
_FACTOR = re.compile(r"(.+?)(?::(discrete|continuous|periodic)(?:=(.*))?)?", re.IGNORECASE)
_IDENTIFIER = re.compile(
    r"(?i:unnamed: \d+|__index_level_\d+__|index|idx|row|rowid|uuid|#|no\.?|(.*[ _.-])?id|id[ _].*)"
    r"|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class Roles:
    """The role of every column, in the table's order, and what it says of the targets."""

    of: dict[str, str]
    label: Target
    factors: tuple[Target, ...]
    group: str | None
    views: tuple[str, ...]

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

    for name in asked.ignore:
        claim(name, "ignored")
    for name in asked.features:
        claim(name, "feature")
    label = claim(asked.label or source.columns.label or find_label(source), "label")
    group = claim(asked.group, "group") if asked.group else None
    factors = {}
    for typed in asked.factors:
        factor = parse_factor(source, typed)
        factors[claim(factor.name, f"{factor.kind} factor")] = factor
    # A named set's own roles fill in only what the user left open.
    for typed in () if asked.factors else source.columns.factors:
        if (factor := parse_factor(source, typed)).name not in given:
            factors[claim(factor.name, f"{factor.kind} factor")] = factor
    if group is None and source.columns.group and source.columns.group not in given:
        group = claim(source.columns.group, "group")

    free = [name for name in source.names if name not in given]
    named_views = asked.views or [name for name in free if holds_images(source, name)]
    views = tuple(claim(name, "image") for name in named_views)
    has_samples = views or source.head.array is not None
    roles = {
        name: given.get(name) or ("unused" if has_samples else _feature_role(source, name))
        for name in source.names
    }
    if has_samples and asked.features:
        raise InputError("a model takes images or feature columns, not both; leave out --feature")
    if not has_samples and "feature" not in roles.values():
        raise InputError(f"{source.name} has no column of image paths and none of numbers")
    views = views or source.columns.views
    return Roles(roles, Target(name=label), tuple(factors.values()), group, views)


def find_label(source: Source) -> str:
    """The one column whose name says that it is the label."""
    found = [name for name in source.names if fold(name) in LABEL_NAMES]
    if len(found) != 1:
        choices = listing(found or source.names)
        raise InputError(f"say with --label which column is the label: {choices}")
    return found[0]


def holds_images(source: Source, name: str) -> bool:
    kind = str(source.head.table.schema.field(name).type)
    cells = [c.lower() for c in text(source.head, name)[:50] if c] if "string" in kind else []
    return 2 * sum(cell[cell.rfind(".") :] in SUFFIXES for cell in cells) > len(cells)


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def parse_factor(source: Source, typed: str) -> Target:
    """COL or COL:KIND. Without a kind, text is discrete and fractions are continuous."""
    match = _FACTOR.fullmatch(typed)
    column, kind, period = match.groups() if match else (typed, None, None)
    if column not in source.names and column.rpartition(":")[0] in source.names:
        raise InputError(f"in {typed!r}, the kind must be discrete, continuous or periodic=PERIOD")
    [name] = find_columns([column], source.names)
    match kind and kind.lower():
        case "periodic":
            if not (period and re.fullmatch(r"\d{0,12}\.?\d{1,20}", period) and float(period)):
                raise InputError(f"give the period of {name!r}, as in {name}:periodic=360")
            return Target(name=name, kind="periodic", period=float(period))
        case "continuous":
            return Target(name=name, kind="continuous")
        case "discrete":
            return Target(name=name)
    parsed = [parse_numbers(source, chunk, name) for chunk in source.chunks()]
    values, is_text = map(np.concatenate, zip(*parsed, strict=True))
    values = values[np.isfinite(values)]
    if is_text.sum() >= len(values):
        return Target(name=name)
    if (values % 1).any():
        return Target(name=name, kind="continuous")
    raise InputError(
        f"factor {name!r} holds whole numbers, so say which it is: "
        f"{name}:discrete, {name}:continuous or {name}:periodic=360"
    )


def _feature_role(source: Source, name: str) -> str:
    values, is_text = parse_numbers(source, source.head, name)
    known = values[np.isfinite(values)]
    if is_identifier(name):
        return "identifier"
    if is_text.sum() > len(known):
        cells = text(source.head, name)
        if len(set(cells)) == len(cells) and not any(re.match(r"\W*\d", c) for c in cells):
            return "identifier"
        raise InputError(
            f"column {name!r} holds text such as {cells[int(is_text.argmax())][:40]!r}, but "
            f"features are plain numbers; use --ignore, --factor or --group for it, or convert it"
        )
    distinct = len(known) >= 20 and len(np.unique(known)) == len(known) and not (known % 1).any()
    if distinct and ((np.diff(known) > 0).all() or np.ptp(known) < 2 * len(known)):
        raise InputError(
            f"column {name!r} numbers the rows, as an identifier would; "
            f"say --ignore {name} or --feature {name}"
        )
    return "feature"
