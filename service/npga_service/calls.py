"""The two ends of /encode and /classify."""

from functools import lru_cache
from urllib.parse import parse_qsl

from npga.errors import InputError
from npga.runtime.model import Model
from npga.store.versions import parse_reference
from npga_service.answers import Answer, classify_answer, encode_answer
from npga_service.bodies import NPY, Samples, read_samples
from npga_service.exchange import Exchange
from npga_service.inference import Call
from npga_service.settings import Settings

PARAMETERS = {"/encode": ("model", "fingerprint", "part"), "/classify": ("model", "fingerprint")}


@lru_cache(256)
def parse_call(path: str, query: bytes) -> Call:
    pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
    given = dict(pairs)
    # A misspelt ?model= must not quietly get the default model's codes.
    if len(given) < len(pairs) or not given.keys() <= set(PARAMETERS[path]):
        raise InputError(f"{path} takes the parameters {', '.join(PARAMETERS[path])}, once each")
    name, version = parse_reference(given["model"]) if "model" in given else (None, None)

    def read(
        exchange: Exchange, body: bytes, model: Model, limits: Settings
    ) -> tuple[Samples, Answer]:
        binary = _prefers_npy(exchange.headers.get(b"accept", b""))
        if path == "/encode":
            answer = encode_answer(model, given.get("part"), binary)
        else:
            answer = classify_answer(model, binary)
        content_type = exchange.headers.get(b"content-type", b"")
        return read_samples(content_type, body, model.spec, limits), answer

    return Call(name, version, given.get("fingerprint"), read)


@lru_cache(64)
def _prefers_npy(accept: bytes) -> bool:
    weights = {}
    for entry in accept.lower().replace(b" ", b"").split(b","):
        media_type, _, weight = entry.partition(b";q=")
        weights[media_type] = (weight or b"1").rstrip(b"0.")  # Sorts as the number does.
    return bool(weights.get(NPY)) and weights[NPY] >= weights.get(b"application/json", b"")
