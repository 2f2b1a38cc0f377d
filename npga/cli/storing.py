"""npga models, promote and delete."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from npga.cli.options import STORE, Models
from npga.cli.tables import headline
from npga.errors import ModelError

if TYPE_CHECKING:
    from npga.store.manifest import Manifest


def models(models: Models = STORE) -> None:
    """List the models in the store."""
    from npga.store.manifest import read_manifest
    from npga.store.versions import Store

    store = Store(models)
    names, default = store.names(), _chosen(store.default)
    if not names:
        print(f"There are no models in {models}. Make one with npga train or npga demo.")
    width = max(map(len, names), default=0) + 4
    for name in names:
        current = _chosen(store.current, name)
        for version in store.versions(name):
            marks = ["current", *["default"] * (name == default)] if version == current else []
            try:
                about = _about(read_manifest(store.folder(name, version)))
            except ModelError as error:
                about = error.detail
            print(f"{f'{name}:{version}':{width}} {about}  {', '.join(marks)}".rstrip())


def promote(
    name: str,
    version: Annotated[int, Argument(min=1)],
    default: Annotated[bool, Option("--default", help="Also make it the default model.")] = False,
    models: Models = STORE,
) -> None:
    """Make a version the one that is served. A running service follows by itself."""
    from npga.runtime.model import Model
    from npga.store.versions import Store

    store = Store(models)
    Model(store.folder(name, version)).warm()
    store.promote(name, version)
    if default:
        store.set_default(name)
    print(f"{name}:{version} is current" + ", and the default" * default)


def delete(
    model: Annotated[str, Argument(help="NAME for all its versions, or NAME:VERSION.")],
    models: Models = STORE,
) -> None:
    """Delete a version, or a model, that requests do not get by default."""
    from npga.store.versions import Store, parse_reference

    name, version = parse_reference(model)
    for deleted in Store(models).delete(name, version):
        print(f"deleted {name}:{deleted}")


def _about(manifest: Manifest) -> str:
    figure = f"held-out {headline(manifest.metrics)}"
    if not manifest.label:
        figure = "no label" if manifest.outputs[1:] else "as published"
    cost = f"{manifest.cost.ms:.3g} ms" if manifest.cost else ""
    return (
        f"{manifest.config['recipe']['encoder']:10} {manifest.units:5} units  {cost:>10}  "
        f"{figure:35}  {manifest.fingerprint}"
    )


def _chosen[T](choose: Callable[..., T], *arguments: str) -> T | None:
    """A lost pointer is told, and the list goes on: it is what the user needs to mend it."""
    try:
        return choose(*arguments)
    except ModelError as error:
        print(error)
        return None
