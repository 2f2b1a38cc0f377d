"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

STORE = Path("models")

Models = Annotated[Path, Option("--models", envvar="NPGA_MODELS", help="The model store.")]
ModelArgument = Annotated[str, Argument(help="NAME, NAME:VERSION or a version's folder.")]
Data = Annotated[
    str,
    Argument(
        help="A folder of images, a table (.csv, .xlsx, .parquet, .jsonl), an .npz file, "
        "or a named set: digits, oil-flow, small-norb, fashion-mnist."
    ),
]
DataDir = Annotated[
    Path | None, Option(envvar="NPGA_DATA_DIR", help="A local copy of a named set.")
]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="Where a table's images are, by file name.")
]
SkipBroken = Annotated[
    bool, Option("--skip-broken", help="Go on past unreadable images, and list them.")
]
Novelty = Annotated[
    float | None,
    Option(metavar="0..1", help="A sample is known up to this novelty.  [default: 0.95]"),
]
Split = Annotated[str, Option(help="Which split of a named set, or of a folder of splits.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(envvar="NPGA_DEVICE")]
Precision = Annotated[
    Literal["auto", "float32", "int8"],
    Option(envvar="NPGA_PRECISION", help="auto is int8 on a CPU, where the model has it."),
]
Host = Annotated[str | None, Option(help="The address to listen on.  [default: 127.0.0.1]")]
Port = Annotated[int | None, Option(help="0 picks a free one.  [default: 8000]")]
