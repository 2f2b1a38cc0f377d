"""What training makes of the data, said before any long work."""

from collections import defaultdict

import numpy as np

from npga.inputs.names import listing
from npga.inputs.spec import ImageSpec, RowSpec
from npga.training.data.dataset import Dataset
from npga.training.targets.base import Observed

_LISTED = 200


def describe(data: Dataset) -> str:
    shape, label = "x".join(map(str, data.spec.shape)), data.label
    lines = [f"{len(data):,} samples of {shape}"]
    if data.has_label:
        kind = (
            f"in {len(classes):,} classes" if (classes := label.target.classes) else "by a number"
        )
        lines[0] += f", {label.known.sum():,} of them labelled, {kind}"
        lines += [_label_line(each, named=bool(data.more_labels)) for each in data.labels]
    lines[0] += "."
    if unlabelled := [data.name_of(row) for row in np.flatnonzero(~label.known).tolist()]:
        lines.append(f"without a label: {listing(unlabelled, 6)}")
    by_role = defaultdict(list)
    for name, role in data.roles.items():
        by_role[role].append(name)
    lines += [f"{role}: {listing(names, _LISTED)}" for role, names in by_role.items()]
    lines += _image_lines(data.spec) if isinstance(data.spec, ImageSpec) else _row_lines(data.spec)
    return "\n  ".join([*lines, *data.notes])


def _label_line(label: Observed, named: bool) -> str:
    name, values = label.target.name, label.values[label.known]
    if label.target.classes:
        return f"classes{f' of {name!r}' * named}: {_class_counts(label)}"
    return (
        f"{name!r} is taken as {label.kind}, from {values.min():g} to {values.max():g} "
        f"(for classes, say --label {name}:discrete)"
    )


def _class_counts(label: Observed) -> str:
    """Of very many classes, the smallest."""
    classes = label.target.classes
    counts = np.bincount(label.strata[label.known], minlength=len(classes))
    shown = np.sort(np.argsort(counts, kind="stable")[:_LISTED])
    text = ", ".join(f"{classes[i]!r} {counts[i]:,}" for i in shown)
    if more := len(classes) - len(shown):
        text += f", and {more:,} more of {counts[shown].max():,} to {counts.max():,} each"
    return text


def _row_lines(spec: RowSpec) -> list[str]:
    lines = [f"categories of {c.column!r}: {listing(c.names, 8)}" for c in spec.categories]
    orders = {None: "", True: ", with the day first", False: ", with the month first"}
    lines += [f"dates: {each.column!r}{orders[each.day_first]}" for each in spec.dates]
    if spec.fill:
        flagged = f", and is marked as empty in {listing(spec.flagged)}" if spec.flagged else ""
        lines.append(f"an empty number counts as its column's median{flagged}")
    return lines


def _image_lines(spec: ImageSpec) -> list[str]:
    lines = [f"views, in order: {listing(spec.views)}"] if len(spec.views) > 1 else []
    if spec.decoding.reads_bands:
        lines.append(f"each image is read as {spec.channels} bands, from its channels and pages")
    if levels := spec.decoding.levels:
        lines.append(f"values from {levels[0]:g} to {levels[1]:g} are read as black to white")
    return lines
