"""npga serve and npga demo."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from npga.cli.options import STORE, Device, Host, Models, Port, Precision

_DEMO = "digits"


def serve(
    host: Host = None,
    port: Port = None,
    grpc_port: Annotated[
        int | None, Option(help="Also serve the Open Inference Protocol over gRPC, on this port.")
    ] = None,
    workers: Annotated[int | None, Option(help="[default: one for each core]")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Serve the store's models over HTTP."""
    from npga_service.process.supervisor import serve
    from npga_service.settings import Settings

    given = {
        "host": host,
        "port": port,
        "grpc_port": grpc_port,
        "workers": workers,
        "device": device,
        "precision": precision,
    }
    serve(Settings.read(models=models, **given))


def demo(
    host: Host = None,
    port: Port = None,
    prepare: Annotated[
        bool, Option("--prepare", help="Only train, and only if the store is empty.")
    ] = False,
    models: Models = STORE,
) -> None:
    """Train on the embedded digits, then serve them."""
    from npga.store.versions import Store
    from npga_service.process.supervisor import serve
    from npga_service.settings import Settings

    settings, store = Settings.read(models=models, host=host, port=port), Store(models)
    if not (store.names() if prepare else store.versions(_DEMO)):
        # In a process of its own, so that torch's memory is gone before serving starts.
        config = Path(__file__).with_name("demo.toml")
        options = ["--config", str(config), "--models", str(models), "--data-dir", "."]
        if status := subprocess.call([sys.executable, "-m", "npga", "train", _DEMO, *options]):
            raise Exit(status)
    if not prepare:
        sample = shlex.quote(f"files=@{Path(__file__).with_name('digit.png')}")
        invitation = "Open {0}, or try:\n\n  curl -F {1} '{0}/classify?model={2}'\n"
        serve(settings, lambda url: print(invitation.format(url, sample, _DEMO), flush=True))
