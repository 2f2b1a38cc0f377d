"""What `npga train` says at the end."""

from npga.store.manifest import Manifest


def summary(manifest: Manifest) -> str:
    recipe, metrics, int8 = manifest.config["recipe"], manifest.metrics, manifest.int8
    chose = [
        f"{recipe['encoder']} encoder",
        f"{manifest.units} units",
        f"{recipe['steps']:,} steps",
    ]
    if "backbone" in recipe:
        chose[0] += f" on {recipe['backbone']} at {recipe['size']} pixels"
    elif manifest.input.kind == "images":
        chose += [
            f"{manifest.input.width}x{manifest.input.height} pixels",
            f"{recipe['normalisation']} normalisation",
        ]
        chose += [name for name in ("flip", "rotate") if recipe[name]]
    elif recipe["normalisation"] == "classes":
        chose.append("distances from the classes")
    for partner in manifest.config.get("partners", ()):
        chose.append(f"and a {partner['encoder']} partner on {partner['backbone']}")
    lines = [
        f"Chose: {', '.join(chose)}.",
        f"Error: {1 - metrics['accuracy']:.2%}, against {1 - metrics['baseline_accuracy']:.2%} "
        f"for logistic regression on the input ({metrics['method']}).",
    ]
    if cost := manifest.cost:
        lines.append(
            f"A sample costs {cost.ms:.3g} ms to serve on one core, "
            f"{cost.decoding_ms:.2g} of them to decode it."
        )
    if int8:
        worst = (int8.whole or max(int8.distances.values(), key=lambda each: each.mean)).mean
        lines.append(
            f"int8 {'passed' if int8.passed else 'failed, so float32 will be served'}: "
            f"codes within {worst:.1%} on average, {int8.agreement:.1%} of predictions the same."
        )
    return "\n".join([*lines, *metrics.get("notes", ())])
