"""The `npga` command. Each command imports what it needs only when it runs."""

import sys

import typer

from npga.cli import applying, serving, storing, training
from npga.errors import NpgaError

app = typer.Typer(
    help="Train nonparametrically guided autoencoders, and serve their codes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    serving.demo,
    training.train,
    applying.evaluate,
    applying.encode,
    applying.classify,
    serving.serve,
    storing.models,
    storing.promote,
):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="npga")
    except NpgaError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: this command needs the package {error.name}, which is not installed")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror or error}")
