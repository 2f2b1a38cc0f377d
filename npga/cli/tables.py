"""Figures as text for a terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npga.evaluation.comparison import Change
    from npga.store.manifest import Manifest

type Row = Sequence[str]
_MOST_ROWS, _MOST_SAMPLES = 30, 10
_CLEAR = 1.96


def evaluation(result: Mapping[str, Any]) -> str:
    figure = "accuracy" if "accuracy" in result else "mean_absolute_error"
    is_share, title = figure == "accuracy", figure.replace("_", " ")
    lines = [
        f"{title} {_shown(result[figure], is_share)} on {result['count']:,} rows "
        f"({result['precision']})"
    ]
    for name, error in result["factor_errors"].items():
        lines.append(f"{name}: error {'unknown' if error is None else format(error, '.3g')}")
    if is_share:
        lines.append(f"balanced over classes: {result['balanced_accuracy']:.2%}")
    if cell := result.get("worst_cell"):
        lines.append(
            f"worst cell: {cell['accuracy']:.2%} on the {cell['count']:,} rows of "
            f"{cell['label']!r} where {cell['factor']} is {cell['value']!r}"
        )
    if result["unknown"] is not None:
        lines.append(f"not known to the model: {result['unknown']:.2%}")
    for name, levels in [("class", result.get("per_class")), *result["per_factor"].items()]:
        if levels:
            shown = _worst({level: each[figure] for level, each in levels.items()}, is_share)
            rows = [
                (n, f"{levels[n]['count']:,}", _shown(levels[n][figure], is_share)) for n in shown
            ]
            lines += _table((name, "rows", title), rows, len(levels))
    return "\n".join(lines)


def comparison(result: Mapping[str, Any], names: Sequence[str]) -> str:
    is_share = "accuracy" in result["figures"]
    grouped = f", in groups by {result['group']!r}" if result["group"] else ""
    lines = [f"{names[0]} and {names[1]} on {result['count']:,} rows{grouped}"]

    def changes(title: str, found: Mapping[str, Change], total: int = 0) -> Iterator[str]:
        rows = [_change(name, change, is_share) for name, change in found.items()]
        return _table((title, "rows", *names, "change", "95% interval", ""), rows, total)

    figures = {_spaced(name): change for name, change in result["figures"].items()}
    lines += changes("figure", figures)
    if worse := result["worse_classes"]:
        found = {name: result["per_class"][name] for name in worse[:_MOST_ROWS]}
        lines += changes("classes that got worse", found, len(worse))
    elif is_share:
        lines += ["", "No class got worse."]
    for factor, levels in result["per_factor"].items():
        shown = _worst({name: change.difference for name, change in levels.items()}, is_share)
        lines += changes(factor, {name: levels[name] for name in shown}, len(levels))
    if samples := result["changed"]:
        rows = [
            [s[k] for k in ("name", "label", "first", "second")] for s in samples[:_MOST_SAMPLES]
        ]
        lines += _table(("samples that changed", "label", *names), rows, len(samples))
    costs = (f"{m['ms']:.3g} ms in {name}" for name, m in zip(names, result["models"], strict=True))
    return "\n".join(
        [
            *lines,
            "",
            f"{result['better']:,} samples got better, and {result['worse']:,} worse.",
            f"On one core here, a sample costs {' and '.join(costs)}.",
        ]
    )


def beside(current: Manifest, new: Manifest, names: Sequence[str]) -> str:
    """Each version's own held-out figures. The current one has seen the new one's rows."""
    old, now = (manifest.metrics.get("per_class") for manifest in (current, new))
    if not now:
        return ""
    if not old:
        return f"{names[0]} kept no figures for each class; see npga compare {' '.join(names)} DATA"
    shared = [name for name in now if name in old]
    rows = []
    if shared:
        rows.append(_held_out("all classes of both", _pooled(old, shared), _pooled(now, shared)))
    gains = {n: now[n]["accuracy"] - old[n]["accuracy"] if n in shared else -1 for n in now | old}
    rows += [_held_out(name, old.get(name), now.get(name)) for name in _worst(gains, True)]
    lines = list(_table(("held-out accuracy", *names, ""), rows, len(gains) + bool(shared)))
    if current.config.get("chosen") != new.config.get("chosen"):
        lines.append(f"The recipe has changed; --like {names[0]} would keep it.")
    return "\n".join(lines)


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


def _change(name: str, change: Change, is_share: bool) -> Row:
    def signed(value: float) -> str:
        return f"{100 * value:+.2f}" if is_share or name == "unknown" else f"{value:+.4g}"

    low, high = change.interval or (-math.inf, math.inf)
    rises_are_good = is_share and name != "unknown"
    remark = "" if low <= 0 <= high else "better" if (low > 0) == rises_are_good else "WORSE"
    return (
        name,
        f"{change.count:,}",
        *(_shown(value, is_share or name == "unknown") for value in (change.first, change.second)),
        signed(change.difference),
        f"{signed(low)} to {signed(high)}" if change.interval else "-",
        remark,
    )


def _spaced(name: str) -> str:
    key, *rest = name.split(" ", 1)
    return " ".join([key.replace("_", " "), *rest])


def _shown(value: float, is_share: bool) -> str:
    return format(value, ".2%" if is_share else ".4g")


def _worst(values: Mapping[str, float], least_is_worst: bool) -> list[str]:
    """All of a few, in their own order. Of many, the worst."""
    if len(values) <= _MOST_ROWS:
        return list(values)
    return sorted(values, key=values.__getitem__, reverse=not least_is_worst)[:_MOST_ROWS]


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
