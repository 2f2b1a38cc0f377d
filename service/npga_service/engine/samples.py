"""What a protocol hands to the engine, and the checks that it makes before building any."""

from dataclasses import dataclass

from npga.errors import InputError, LimitError
from npga.inputs.batches import check_whole_samples
from npga.inputs.spec import Array, ImageSpec, InputSpec
from npga_service.settings import Settings


@dataclass(slots=True)
class Ready:
    """A batch that is already the graph's input."""

    batch: Array


type Samples = Array | list[bytes] | Ready
"""Raw values with a row for each sample, image files with one for each view, or a ready batch."""


def count_samples(samples: Samples, spec: InputSpec, limits: Settings) -> int:
    if isinstance(samples, list):
        return count_files(len(samples), spec, limits)
    return check_count(len(samples.batch if isinstance(samples, Ready) else samples), limits)


def count_files(files: int, spec: InputSpec, limits: Settings) -> int:
    """The samples in this many image files."""
    if not isinstance(spec, ImageSpec):
        raise InputError('this model takes rows of numbers: send {"rows": [...]} or a .npy array')
    check_whole_samples(files, spec)
    return check_count(files // len(spec.views), limits)


def check_count(samples: int, limits: Settings) -> int:
    if not samples:
        raise InputError("the request holds no items")
    if samples > limits.max_items:
        raise LimitError(f"the request holds more than the limit of {limits.max_items:,} items")
    return samples
