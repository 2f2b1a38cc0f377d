import os
import sys
from pathlib import Path

import bentoml
from graph import BATCH, PORT, WORKERS, Graph


@bentoml.service(
    workers=WORKERS, logging={"access": {"enabled": False}}, metrics={"enabled": False}
)
class Encode:
    def __init__(self):
        self.graph = Graph()

    if BATCH > 1:

        @bentoml.api(batchable=True, max_batch_size=BATCH, max_latency_ms=30_000)
        def encode(self, files: list[Path]) -> list[str]:
            """A batched endpoint must answer in JSON."""
            return [codes.hex() for codes in self.graph.answer([f.read_bytes() for f in files])]
    else:

        @bentoml.api
        def encode(self, files: Path) -> bytes:
            return self.graph.answer([files.read_bytes()])[0]


if __name__ == "__main__":
    options = ["--host", "127.0.0.1", "--port", str(PORT), "--do-not-track"]
    os.execv(
        sys.executable, [sys.executable, "-m", "bentoml", "serve", "on_bentoml:Encode", *options]
    )
