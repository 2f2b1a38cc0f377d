"""What `npga train` says at the end."""

from collections.abc import Iterator

from npga.store.manifest import Manifest

_NAMED_PAIRS = 3


def summary(manifest: Manifest) -> str:
    lines = [f"Chose: {', '.join(_choices(manifest))}.", *_errors(manifest), *_factors(manifest)]
    if cost := manifest.cost:
        decoding = f", {cost.decoding_ms:.2g} of them to decode it" if cost.decoding_ms else ""
        lines.append(f"A sample costs {cost.ms:.3g} ms to serve on one core{decoding}.")
    if int8 := manifest.int8:
        worst = (int8.whole or max(int8.distances.values(), key=lambda each: each.mean)).mean
        same = "" if int8.agreement is None else f", {int8.agreement:.1%} of predictions the same"
        lines.append(
            f"int8 {'passed' if int8.passed else 'failed, so float32 will be served'}: "
            f"codes within {worst:.1%} on average{same}."
        )
    return "\n".join([*lines, *manifest.metrics.get("notes", ())])


def _choices(manifest: Manifest) -> Iterator[str]:
    recipe, spec = manifest.config["recipe"], manifest.input
    on = f" on {recipe['backbone']} at {recipe['size']} pixels" if "backbone" in recipe else ""
    on += f", distilled from {recipe['teacher']}" if "teacher" in recipe else ""
    yield from (f"{recipe['encoder']} encoder{on}", f"{manifest.units} units")
    yield f"{recipe['steps']:,} steps"
    if spec.kind == "images" and not on:
        yield from (
            f"{spec.width}x{spec.height} pixels",
            f"{recipe['normalisation']} normalisation",
        )
    elif recipe["normalisation"] == "classes":
        yield "distances from the classes"
    yield from (name for name in ("flip", "rotate", "balance", "swap", "erase") if recipe.get(name))
    for partner in manifest.config.get("partners", ()):
        yield f"and a {partner['encoder']} partner on {partner['backbone']}"


def _errors(manifest: Manifest) -> Iterator[str]:
    metrics = manifest.metrics
    if "accuracy" in metrics:
        high, low = (1 - end for end in metrics["interval"])
        yield (
            f"Error: {1 - metrics['accuracy']:.2%}, against {1 - metrics['baseline_accuracy']:.2%} "
            f"for logistic regression on the input ({metrics['method']}). "
            f"Expect {low:.1%} to {high:.1%} on new samples like these."
        )
    elif "mean_absolute_error" in metrics:
        yield (
            f"Mean absolute error: {metrics['mean_absolute_error']:.4g}, against "
            f"{metrics['baseline_mean_absolute_error']:.4g} for a linear model on the input "
            f"({metrics['method']}). Expect {metrics['interval'][0]:.3g} to "
            f"{metrics['interval'][1]:.3g} on new samples like these."
        )
    if metrics.get("is_upper_bound"):
        yield "Those fits were far shorter than the final one, which should err less."
    for name, own in list(metrics.get("labels", {}).items())[1:]:
        if "accuracy" in own:
            yield f"Error in {name!r}: {1 - own['accuracy']:.2%}."
        elif own:
            yield f"Mean absolute error in {name!r}: {own['mean_absolute_error']:.4g}."


def _factors(manifest: Manifest) -> Iterator[str]:
    metrics = manifest.metrics
    for name, found in metrics.get("tracking", {}).items():
        yield f"{name!r} tracks the label with a strength of {found['strength']:.2f}, from 0 to 1."
        if pairs := found["never_together"]:
            some = "; ".join(f"{label!r} with {value!r}" for label, value in pairs[:_NAMED_PAIRS])
            yield (
                f"  {len(pairs):,} pairs never occur ({some}), so for those the label and "
                f"{name!r} cannot be told apart."
            )
    if metrics.get("reweighted"):
        yield "The error is what to expect where the label and the factors are independent."
    if cell := metrics.get("worst_cell"):
        yield (
            f"Worst cell: {cell['label']!r} with {cell['factor']} {cell['value']!r}, "
            f"{1 - cell['accuracy']:.0%} wrong of {cell['count']:,}."
        )
