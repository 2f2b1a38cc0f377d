"""The `npga` command. Each command imports what it needs only when it runs."""

import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from npga.cli import applying, judging, serving, storing, training
from npga.errors import InputError, NpgaError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, where all but the last would be dropped."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)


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
    training.export,
    judging.evaluate,
    judging.compare,
    applying.encode,
    applying.classify,
    serving.serve,
    storing.models,
    storing.promote,
    storing.delete,
):
    app.command(cls=_Command)(command)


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
