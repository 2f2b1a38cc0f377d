"""manifest.json: all that is needed to use a model folder, and to tell that it is intact."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from npga.errors import ModelError
from npga.inputs.spec import Frozen, ImageSpec, InputSpec, Target, optional

FORMAT = 2
MANIFEST = "manifest.json"
REPORT, SUMMARY = "report.html", "summary.html"
"""The owner's page, and the same without any sample or file name, which is served."""
CLIPPED = "clipped"
"""An int8 graph's own output, (N,): true where it cannot be trusted, and float32 must answer."""
NOVELTY, KNOWN = "novelty", 0.95
"""An output, (N,), and the most of it at which a sample is called known."""

type Precision = Literal["float32", "int8"]
GRAPHS: dict[Precision, str] = {"float32": "model.onnx", "int8": "model.int8.onnx"}


class Distance(Frozen):
    """From the float32 code, relative to the part's spread about its mean."""

    mean: float
    worst: float


class Int8Gate(Frozen):
    """What the export measured of the int8 graph, whether or not it passed.

    Pickled estimators hold this class by its name.
    """

    passed: bool
    rows: int
    agreement: float | None
    """The share of predicted classes that are the same, if the label has classes."""
    distances: dict[str, Distance]
    whole: Distance | None = optional()
    """For a backbone: that of the whole code."""
    errors: dict[str, float] = optional({})
    """For a backbone: each graph's held-out error, and that of a probe fitted on one's codes and
    used "on" the other's."""


class Output(Frozen):
    """A float32 output of the graph."""

    name: str
    shape: tuple[int, ...]
    """One sample's."""


class Cost(Frozen):
    """What one sample took as served, on one core of the machine that trained the model."""

    decoding_ms: float
    """For a typical training file."""
    inference_ms: float

    @property
    def ms(self) -> float:
        return self.decoding_ms + self.inference_ms


class Manifest(Frozen):
    """Neither the name nor the version is here: they belong to a store, not to the model."""

    format: int = FORMAT
    fingerprint: str
    input: InputSpec
    roles: dict[str, str]
    label: Target | None
    more_labels: tuple[Target, ...] = optional(())
    factors: tuple[Target, ...]
    parts: dict[str, tuple[int, int]]
    """Each part's first unit, and the one after its last."""
    outputs: tuple[Output, ...]
    """The codes, each label's readout, each factor's, and then any others."""
    int8: Int8Gate | None
    cost: Cost | None = None
    """Format 1 has none."""
    checksums: dict[str, str]
    config: dict[str, Any]
    metrics: dict[str, Any]

    @property
    def is_dear(self) -> bool:
        """Whether a sample's inference dwarfs Python's work on it, so that threads scale."""
        return bool(self.cost and self.cost.inference_ms >= 1)

    @property
    def units(self) -> int:
        return max(stop for _, stop in self.parts.values())

    @property
    def labels(self) -> tuple[Target, ...]:
        return (self.label, *self.more_labels) if self.label else ()

    @property
    def classes(self) -> tuple[str, ...]:
        """The first label's, if it has any."""
        return self.label.classes if self.label else ()


def label_output(label: Target) -> str:
    """The first label's."""
    return "probabilities" if label.classes else "prediction"


def more_output(name: str) -> str:
    return f"label_{name}"


def factor_output(name: str) -> str:
    return f"factor_{name}"


def part_value(name: str) -> str:
    """The name, within the graph, of one part of the code."""
    return f"part_{name}"


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(graph_checksum: str, spec: InputSpec, format_number: int = FORMAT) -> str:
    """A hash of what decides the codes: the float32 graph and the decoding rule."""
    rule = spec.model_dump()
    if format_number == 1:
        rule = spec.decoding.model_dump() if isinstance(spec, ImageSpec) else {}
    return checksum(json.dumps([graph_checksum, rule], sort_keys=True).encode())[:32]


def read_manifest(folder: Path, files: Mapping[str, bytes] | None = None) -> Manifest:
    """`files` stands in for the folder's contents, for a model that is held in memory."""
    try:
        fields = json.loads(files[MANIFEST] if files else (folder / MANIFEST).read_bytes())
        if (found := fields["format"]) > FORMAT:
            raise ModelError(
                f"{title(folder)} has format {found}, newer than the {FORMAT} that this npga "
                "reads; upgrade npga"
            )
        manifest = Manifest.model_validate(_from_format_1(fields) if found == 1 else fields)
        expected = fingerprint(manifest.checksums[GRAPHS["float32"]], manifest.input, found)
    except OSError as error:
        raise damaged(folder, f"{MANIFEST}: {error.strerror}") from error
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(folder, f"{MANIFEST} has a wrong or missing {where!r}") from None
    except ValueError, KeyError, TypeError:
        raise damaged(folder, f"{MANIFEST} is not a manifest") from None
    if manifest.fingerprint != expected:
        raise damaged(folder, "its fingerprint does not match its graph and decoding rule")
    return manifest


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It listed no outputs, and named a frozen backbone after the layer on top of it."""
    widths = {"codes": max(stop for _, stop in fields["parts"].values())}
    widths["probabilities"] = len(fields["label"]["classes"])
    widths |= {factor_output(f["name"]): len(f["classes"]) for f in fields["factors"]}
    outputs = [{"name": name, "shape": [width] if width else []} for name, width in widths.items()]
    for recipe in (fields["config"]["recipe"], *fields["config"].get("partners", ())):
        if "backbone" in recipe and recipe["encoder"] != "finetuned":
            recipe["encoder"] = "pretrained"
    return fields | {"outputs": outputs}


def read_checked(folder: Path, manifest: Manifest, name: str) -> bytes:
    try:
        data = (folder / name).read_bytes()
    except OSError as error:
        raise damaged(folder, f"{name}: {error.strerror}") from error
    if checksum(data) != manifest.checksums.get(name):
        raise damaged(folder, f"{name} does not match its checksum")
    return data


def damaged(folder: Path, reason: str) -> ModelError:
    return ModelError(f"{title(folder)} is damaged: {reason}")


def title(folder: Path) -> str:
    """Names a model in a message without showing a caller the server's paths."""
    return f"model {folder.parent.name}/{folder.name}"
