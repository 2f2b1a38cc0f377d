"""The encoders g(y; phi), by name. Nothing outside this package compares their names."""

from npga.errors import InputError
from npga.inputs.names import listing
from npga.training.encoders.base import Encoder
from npga.training.encoders.conv import ConvEncoder
from npga.training.encoders.dense import DenseEncoder
from npga.training.encoders.finetuned import FineTunedEncoder
from npga.training.encoders.linear import LinearEncoder
from npga.training.encoders.pretrained import PretrainedEncoder

ENCODERS: dict[str, type[Encoder]] = {
    "conv": ConvEncoder,
    "dense": DenseEncoder,
    "linear": LinearEncoder,
    "pretrained": PretrainedEncoder,
    "finetuned": FineTunedEncoder,
}
"""Where no race can tell them apart, the first that suits the data and the settings is taken."""

ON_BACKBONES = tuple(name for name, encoder in ENCODERS.items() if "backbone" in encoder.settings)


def encoder_named(name: str) -> type[Encoder]:
    if name not in ENCODERS:
        raise InputError(f"setting encoder: {name!r} is not one of {listing(['auto', *ENCODERS])}")
    return ENCODERS[name]
