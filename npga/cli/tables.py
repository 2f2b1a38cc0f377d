"""Figures as text for a terminal."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npga.evaluation.comparison import Change
    from npga.store.manifest import Manifest

type Row = Sequence[str]
_MOST_ROWS, _MOST_SAMPLES = 30, 10
_CLEAR = 1.96


def evaluation(result: Mapping[str, Any]) -> str:
    return "\n".join(_each_label(result, partial(_evaluation, precision=result["precision"])))


def comparison(result: Mapping[str, Any], names: Sequence[str]) -> str:
    costs = (f"{m['ms']:.3g} ms in {name}" for name, m in zip(names, result["models"], strict=True))
    lines = _each_label(result, partial(_comparison, names=names))
    return "\n".join(
        [*lines, f"On one core here, a sample of a batch costs {' and '.join(costs)}."]
    )


def beside(current: Manifest, new: Manifest, names: Sequence[str]) -> str:
    """Each version's own held-out figures. The current one has seen the new one's rows."""
    if not (current.label and new.label):
        return ""
    old, now = ([label.name for label in each.labels] for each in (current, new))
    lines: list[str] = []
    if current.classes and new.classes and now[0] not in old[1:] and old[0] not in now[1:]:
        lines += _classes_beside(current.metrics.get("per_class"), new.metrics["per_class"], names)
    if new.more_labels or current.more_labels or not lines:
        rows = [_label_beside(name, current, new) for name in dict.fromkeys(now + old)]
        lines += _table(("held out", *names, ""), rows, len(rows))
    if current.config.get("chosen") != new.config.get("chosen"):
        lines.append(f"The recipe has changed; --like {names[0]} would keep it.")
    return "\n".join(lines)


def headline(metrics: Mapping[str, Any]) -> str:
    """The figure that these metrics give, if they give one."""
    figures = (name for name in ("accuracy", "mean_absolute_error") if name in metrics)
    return next((f"{_spaced(name)} {_shown(metrics[name], name)}" for name in figures), "")


def _each_label(
    result: Mapping[str, Any], lines: Callable[[Mapping[str, Any]], Iterator[str]]
) -> Iterator[str]:
    if "labels" not in result:
        yield from lines(result)
    for i, (name, own) in enumerate(result.get("labels", {}).items()):
        yield "\n" * bool(i) + f"== {name!r} =="
        yield from lines(own)


def _evaluation(result: Mapping[str, Any], precision: str) -> Iterator[str]:
    figure = _figure_in(result)
    shown = f"{_spaced(figure)} {_shown(result[figure], figure)}"
    yield f"{shown} on {result['count']:,} rows ({precision})"
    for name, error in result["factor_errors"].items():
        yield f"{name}: error {'unknown' if error is None else format(error, '.3g')}"
    if figure == "accuracy":
        yield f"balanced over classes: {result['balanced_accuracy']:.2%}"
    if cell := result.get("worst_cell"):
        yield (
            f"worst cell: {cell['accuracy']:.2%} on the {cell['count']:,} rows of "
            f"{cell['label']!r} where {cell['factor']} is {cell['value']!r}"
        )
    columns = [figure]
    if figure != "unknown" and result["unknown"] is not None:
        yield f"not known to the model: {result['unknown']:.2%}"
        columns.append("unknown")
    for name, levels in [("class", result.get("per_class")), *result["per_factor"].items()]:
        if levels:
            rows = [
                (n, f"{levels[n]['count']:,}", *(_shown(levels[n][c], c) for c in columns))
                for n in _worst({level: each[figure] for level, each in levels.items()}, figure)
            ]
            yield from _table((name, "rows", *map(_spaced, columns)), rows, len(levels))


def _comparison(result: Mapping[str, Any], names: Sequence[str]) -> Iterator[str]:
    figure = _figure_in(result["figures"])
    grouped = f", in groups by {result['group']!r}" if result["group"] else ""
    label = f" of {result['label']!r}" if result["label"] else ""
    yield f"{names[0]} and {names[1]} on {result['count']:,} rows{label}{grouped}"

    def changes(title: str, rows: Sequence[Row], total: int = 0) -> Iterator[str]:
        return _table((title, "rows", *names, "change", "95% interval", ""), rows, total)

    figures = result["figures"].items()
    yield from changes(
        "figure", [_change(_spaced(n), c, n if n == "unknown" else figure) for n, c in figures]
    )
    if worse := result["worse_classes"]:
        rows = [_change(name, result["per_class"][name], figure) for name in worse[:_MOST_ROWS]]
        yield from changes("classes that got worse", rows, len(worse))
    elif figure == "accuracy":
        yield from ("", "No class got worse.")
    for factor, levels in result["per_factor"].items():
        shown = _worst({name: change.difference for name, change in levels.items()}, figure)
        yield from changes(factor, [_change(n, levels[n], figure) for n in shown], len(levels))
    if samples := result["changed"]:
        truth = [] if figure == "unknown" else ["label"]
        rows = [
            [s[k] for k in ("name", *truth, "first", "second")] for s in samples[:_MOST_SAMPLES]
        ]
        yield from _table(("samples that changed", *truth, *names), rows, len(samples))
    yield ""
    if "better" in result:
        yield f"{result['better']:,} samples got better, and {result['worse']:,} worse."


def _classes_beside(
    old: Mapping[str, Any] | None, now: Mapping[str, Any], names: Sequence[str]
) -> Iterable[str]:
    if not old:
        return [
            f"{names[0]} kept no figures for each class; see npga compare {' '.join(names)} DATA"
        ]
    shared = [name for name in now if name in old]
    rows = []
    if shared:
        rows.append(_held_out("all classes of both", _pooled(old, shared), _pooled(now, shared)))
    gains = {
        n: now[n]["accuracy"] - old[n]["accuracy"] if n in shared else -1 for n in {**now, **old}
    }
    rows += [_held_out(name, old.get(name), now.get(name)) for name in _worst(gains, "accuracy")]
    return _table(("held-out accuracy", *names, ""), rows, len(gains) + bool(shared))


def _label_beside(name: str, current: Manifest, new: Manifest) -> Row:
    """Only a model's first label has an interval, and so only there can a rise be called clear."""
    old, now = (_metrics_of(name, manifest) for manifest in (current, new))
    remark, error = "", "mean_absolute_error"
    if all(error in each and "interval" in each for each in (old, now)):
        noise = math.hypot(*(each["interval"][1] - each[error] for each in (old, now)))
        remark = "WORSE" * (now[error] - old[error] > noise)
    return name, headline(old) or "-", headline(now) or "-", remark


def _metrics_of(name: str, manifest: Manifest) -> Any:
    is_first = name == manifest.labels[0].name
    return manifest.metrics if is_first else manifest.metrics.get("labels", {}).get(name, {})


def _pooled(classes: Mapping[str, Any], names: Sequence[str]) -> dict[str, float]:
    count = sum(classes[name]["count"] for name in names)
    right = sum(classes[name]["count"] * classes[name]["accuracy"] for name in names)
    return {"count": count, "accuracy": right / count}


def _held_out(name: str, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> Row:
    cells = (f"{each['accuracy']:.1%} of {each['count']:,}" if each else "-" for each in (old, new))
    remark = ""
    if old and new:
        both = _pooled({"old": old, "new": new}, ["old", "new"])["accuracy"]
        noise = math.sqrt(both * (1 - both) * (1 / old["count"] + 1 / new["count"]))
        remark = "WORSE" * (old["accuracy"] - new["accuracy"] > _CLEAR * noise)
    return name, *cells, remark


def _change(name: str, change: Change, figure: str) -> Row:
    """More unknown samples are neither better nor worse: that depends on what they are."""

    def signed(value: float) -> str:
        return f"{value:+.4g}" if figure == "mean_absolute_error" else f"{100 * value:+.2f}"

    low, high = change.interval or (-math.inf, math.inf)
    remark = "better" if (low > 0) == (figure == "accuracy") else "WORSE"
    return (
        name,
        f"{change.count:,}",
        *(_shown(value, figure) for value in (change.first, change.second)),
        signed(change.difference),
        f"{signed(low)} to {signed(high)}" if change.interval else "-",
        "" if low <= 0 <= high or figure == "unknown" else remark,
    )


def _figure_in(found: Mapping[str, Any]) -> str:
    return next(name for name in ("accuracy", "mean_absolute_error", "unknown") if name in found)


def _spaced(name: str) -> str:
    key, *rest = name.split(" ", 1)
    return " ".join([key.replace("_", " "), *rest])


def _shown(value: float, figure: str) -> str:
    return format(value, ".4g" if figure == "mean_absolute_error" else ".2%")


def _worst(values: Mapping[str, float], figure: str) -> list[str]:
    """All of a few, in their own order. Of many, the worst."""
    if len(values) <= _MOST_ROWS:
        return list(values)
    return sorted(values, key=values.__getitem__, reverse=figure != "accuracy")[:_MOST_ROWS]


def _table(header: Row, rows: Sequence[Row], total: int) -> Iterator[str]:
    cells = [[c if c.isprintable() else repr(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for first, *rest in cells:
        yield "  ".join(
            [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)]
        ).rstrip()
    if total > len(rows):
        yield f"and {total - len(rows):,} more, none of them worse than these"
