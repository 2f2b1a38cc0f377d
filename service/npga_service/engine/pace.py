"""How long a model's samples take: as its manifest says, and as this worker finds."""

from npga.errors import LimitError
from npga.runtime.model import Model
from npga.runtime.sessions import CPU
from npga_service.settings import Settings

_REQUEST_SHARE = 0.5
"""Of the queue's seconds. A request any longer would seldom find room beside others."""
_LEAST_SECONDS = 1e-4
"""Where the estimate starts for a model that states no cost."""
_STEP = 1.25
"""The most that one batch moves an estimate, so that a passing stall hardly counts."""


class Pace:
    def __init__(self, settings: Settings) -> None:
        self._request_seconds = settings.queue_seconds * _REQUEST_SHARE
        self._threads = settings.thread_count
        self._inference: dict[str, float] = {}
        """A running median of the whole worker's seconds for one sample, by fingerprint."""

    def check_in_time(self, model: Model, rows: int, files: bool) -> None:
        """By the manifest alone, so that a request is refused always or never."""
        decoding, inference = _stated(model, files)
        if rows > 1 and (seconds := rows * (decoding + inference)) > self._request_seconds:
            most = max(1, int(self._request_seconds / (decoding + inference)))
            raise LimitError(
                f"{rows:,} items would take {model.reference} about {seconds:.3g} seconds, over "
                f"the limit of {self._request_seconds:g} for a request; send at most {most:,} "
                "at a time"
            )

    def row_seconds(self, model: Model, files: bool) -> float:
        decoding, inference = _stated(model, files)
        measured = self._inference.get(model.fingerprint, inference / model.lanes)
        return decoding / self._threads + measured

    def observe(self, model: Model, row_seconds: float) -> None:
        old = self.row_seconds(model, files=False) or _LEAST_SECONDS
        self._inference[model.fingerprint] = min(max(row_seconds, old / _STEP), old * _STEP)


def _stated(model: Model, files: bool) -> tuple[float, float]:
    """The seconds to decode one sample and to run it. A core's time says nothing of a GPU's."""
    if not (cost := model.manifest.cost):
        return 0, 0
    return files * cost.decoding_ms / 1e3, (model.provider == CPU) * cost.inference_ms / 1e3
