"""npga train and npga export."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, echo

from npga.cli.options import STORE, Data, DataDir, Images, Models, SkipBroken, Split
from npga.errors import InputError, NpgaError

if TYPE_CHECKING:
    from npga.store.versions import Store
    from npga.training.publishing import Published

Names = list[str] | None


def train(
    data: Data,
    name: Annotated[str | None, Option(help="The model's name.  [default: from DATA]")] = None,
    label: Annotated[
        Names, Option(metavar="COL[:KIND]", help="What to predict: classes, a number or an angle.")
    ] = None,
    no_label: Annotated[bool, Option("--no-label", help="Train for codes alone.")] = False,
    one_class: Annotated[
        bool, Option("--one-class", help="Learn what is usual, to tell what is not.")
    ] = False,
    factor: Annotated[
        Names,
        Option(
            metavar="COL[:KIND]", help="A known nuisance: discrete, continuous or periodic=360."
        ),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COL|folder", help="Validation holds its values out whole.")
    ] = None,
    ignore: Annotated[Names, Option(metavar="COL", help="Leave this column out.")] = None,
    feature: Annotated[
        Names, Option(metavar="COL[:discrete]", help="Use it, whatever it looks like.")
    ] = None,
    encoder: Annotated[
        str | None,
        Option(
            envvar="NPGA_ENCODER",
            help="Such as conv, dense, linear or pretrained.  [default: auto]",
        ),
    ] = None,
    backbone: Annotated[str | None, Option(help="A hub name or a folder.")] = None,
    partner: Annotated[
        Names, Option(metavar="BACKBONE", help="Train a pretrained encoder as well.")
    ] = None,
    like: Annotated[
        str | None, Option(metavar="MODEL", help="Use this model's recipe and column roles.")
    ] = None,
    config: Annotated[Path | None, Option(envvar="NPGA_CONFIG", help="A TOML file.")] = None,
    minutes: Annotated[float | None, Option(envvar="NPGA_MINUTES", help="A time budget.")] = None,
    max_ms: Annotated[
        float | None, Option(help="The most that one image may cost to serve, on one core.")
    ] = None,
    seed: Annotated[int | None, Option(envvar="NPGA_SEED", help="[default: 0]")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Option(envvar="NPGA_DEVICE")] = None,
    promote: Annotated[bool, Option("--promote", help="Serve the new version.")] = False,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    images: Images = None,
    skip_broken: SkipBroken = False,
    split: Split = "train",
    data_dir: DataDir = None,
    models: Models = STORE,
) -> None:
    """Train a model, and add it to the store as a new version."""
    from npga.cli.summary import summary
    from npga.cli.terminal import Terminal
    from npga.datasets import open_data
    from npga.machine import keep_freed_memory, require_extra
    from npga.store.manifest import read_manifest
    from npga.store.versions import Store, check_name
    from npga.training.config import read_config

    require_extra("train")
    from npga.training.data.loading import load_dataset
    from npga.training.data.summary import describe
    from npga.training.encoders import ON_BACKBONES, encoder_named
    from npga.training.like import columns_like, settings_like
    from npga.training.publishing import train_and_publish

    if encoder not in (None, "auto"):
        encoder_named(encoder)
    if backbone and encoder not in (None, *ON_BACKBONES):
        those = " and ".join(ON_BACKBONES)
        raise InputError(f"--backbone is for {those}; to add one to {encoder}, use --partner")
    store = Store(models)
    pattern = read_manifest(store.locate(like)) if like else None
    name = check_name(name or _name_from(data))
    columns = _given(factors=factor, group=group, ignore=ignore, features=feature)
    columns |= {"label": label[0], "more_labels": label[1:]} if label else {}
    if no_label and one_class:
        raise InputError("--no-label and --one-class cannot go together")
    if no_label or one_class:
        columns["unlabelled"] = "one-class" if one_class else "no-label"
    if backbone and not encoder and read_config(config).recipe.get("encoder") not in ON_BACKBONES:
        encoder = ON_BACKBONES[0]
    recipe = _given(encoder=encoder, backbone=backbone)
    changes = _given(seed=seed, device=device, minutes=minutes, max_ms=max_ms)
    changes |= {"columns": columns, "recipe": recipe}
    partners = [{"backbone": name} for name in partner] if partner else None
    base = settings_like(pattern) if pattern else {}
    if base and encoder not in (None, base["recipe"]["encoder"]):
        del base["recipe"], base["search"]  # Its settings are for the other encoder.
    settings = read_config(config, changes | _given(partners=partners), base)
    store.check_writable()
    with Terminal(quiet=os.environ.get("RANK", "0") != "0") as terminal:
        terminal.begin("listing the files", None)
        source = open_data(data, split, data_dir, images, terminal.count)
        if pattern:
            roles = columns_like(pattern, source, settings.columns)
            settings = settings.model_copy(update={"columns": roles})
        with terminal.following(source) as followed:
            dataset = load_dataset(followed, settings.columns, skip_broken)
        terminal.say(f"{source.name}: {describe(dataset)}")
        keep_freed_memory(1024)
        published = train_and_publish(dataset, settings, store, name, terminal, resume)
        if published is None:
            return
        terminal.say(summary(published.manifest))
        if comparison := _beside_current(store, name, published):
            terminal.say(f"{comparison}\n")
        if promote:
            store.promote(name, published.version)
        terminal.say(f"Report: {store.folder(name, published.version) / 'report.html'}")
    if not promote:
        _say_how_to_serve(store, name, published.version)
    print(f"{name}:{published.version}")


def export(
    backbone: Annotated[str, Argument(help="A hub name or a folder.")],
    name: Annotated[str | None, Option(help="The model's name.  [default: the backbone's]")] = None,
    models: Models = STORE,
) -> None:
    """Add a plain backbone to the store, to serve codes with no training."""
    from npga.machine import require_extra
    from npga.store.versions import Store, check_name

    require_extra("train")
    from npga.training.export.plain import export_backbone

    name, store = check_name(name or _name_from(backbone)), Store(models)
    store.check_writable()
    version = store.publish(name, export_backbone(backbone).files)
    _say_how_to_serve(store, name, version)
    print(f"{name}:{version}")


def _say_how_to_serve(store: Store, name: str, version: int) -> None:
    if store.versions(name) != [version]:
        echo(f"To serve this version: npga promote {name} {version}", err=True)


def _beside_current(store: Store, name: str, new: Published) -> str:
    from npga.cli.tables import beside
    from npga.store.manifest import read_manifest

    try:
        if (version := store.current(name)) == new.version:
            return ""
        current = read_manifest(store.folder(name, version))
    except NpgaError:  # It is the new version that matters here.
        return ""
    return beside(current, new.manifest, [f"{name}:{version}", f"{name}:{new.version}"])


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _name_from(data: str) -> str:
    """toys.csv, toys/ and toys/train.csv all give `toys`."""
    path = Path(data).absolute()
    stem = path.parent.name if path.stem.lower() == "train" else path.stem
    return re.sub(r"[^A-Za-z0-9_]+", "-", stem).strip("-_")[:64] or "model"
