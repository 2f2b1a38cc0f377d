"""npga models, promote and delete."""

from collections.abc import Callable
from typing import Annotated

from typer import Argument, Option

from npga.cli.options import STORE, Models
from npga.errors import ModelError


def models(models: Models = STORE) -> None:
    """List the models in the store."""
    from npga.store.manifest import read_manifest
    from npga.store.versions import Store

    store = Store(models)
    names, default = store.names(), _chosen(store.default)
    if not names:
        print(f"There are no models in {models}. Make one with npga train or npga demo.")
    for name in names:
        current = _chosen(store.current, name)
        for version in store.versions(name):
            marks = ["current", *["default"] * (name == default)] if version == current else []
            try:
                found = read_manifest(store.folder(name, version))
                about = (
                    f"{found.config['recipe']['encoder']:6} {found.units:5} units  "
                    f"held-out accuracy {found.metrics['accuracy']:.2%}  {found.fingerprint}"
                )
            except ModelError as error:
                about = error.detail
            reference = f"{name}:{version}".ljust(max(map(len, names)) + 4)
            print(f"{reference} {about}  {', '.join(marks)}".rstrip())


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


def _chosen[T](choose: Callable[..., T], *arguments: str) -> T | None:
    """A lost pointer is told, and the list goes on: it is what the user needs to mend it."""
    try:
        return choose(*arguments)
    except ModelError as error:
        print(error)
        return None
