"""What every peer runs behind its own server: Pillow, then one onnxruntime session.

A body is one image file, a .npy batch, or FILES and then length-prefixed image files: the
cheapest form that a peer's users could devise. The answer is raw float32 codes.
"""

import io
import os

import numpy as np
import onnxruntime
from PIL import Image

PORT, WORKERS, THREADS, BATCH, WAIT_MS = (
    int(os.environ[name]) for name in ("PORT", "WORKERS", "THREADS", "BATCH", "WAIT_MS")
)
FILES = b"FILES"


class Graph:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(os.environ["GRAPH"], options)
        _, self.height, self.width, self.channels = self.session.get_inputs()[0].shape

    def decode(self, body):
        if body.startswith(b"\x93NUMPY"):
            return np.load(io.BytesIO(body))
        if not body.startswith(FILES):
            return self._pixels(body)[None]
        images, at = [], len(FILES)
        while at < len(body):
            start = at + 4
            at = start + int.from_bytes(body[at:start], "little")
            images.append(self._pixels(body[start:at]))
        return np.stack(images)

    def run(self, batches):
        """The codes of each request's batch, from one run."""
        rows = batches[0] if len(batches) == 1 else np.concatenate(batches)
        [codes] = self.session.run(["codes"], {"x": rows})
        ends = np.cumsum([len(batch) for batch in batches])
        return [piece.tobytes() for piece in np.split(codes, ends[:-1])]

    def answer(self, bodies):
        return self.run([self.decode(body) for body in bodies])

    def _pixels(self, data):
        image = Image.open(io.BytesIO(data)).convert("L" if self.channels == 1 else "RGB")
        if image.size != (self.width, self.height):
            image = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(self.height, self.width, self.channels)
