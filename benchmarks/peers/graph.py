"""What every peer runs behind its own server: Pillow, then one session.

A body is one image file, a .npy batch, or FILES and then length-prefixed image files: the
cheapest form that a peer's users could devise. The answer is raw float32 codes or, for a graph
that gives probabilities, JSON that names each class.
"""

import io
import os

import numpy as np
import onnxruntime
import orjson
from PIL import Image

PORT, WORKERS, THREADS, BATCH, WAIT_MS = (
    int(os.environ[name]) for name in ("PORT", "WORKERS", "THREADS", "BATCH", "WAIT_MS")
)
FILES = b"FILES"
CLASSES = os.environ.get("CLASSES", "").split()
DRAFT = bool(os.environ.get("DRAFT"))
"""Whether JPEG files are decoded at a reduced size, which few servers think of."""


class Graph:
    def __init__(self):
        self.infer, self.shape = ENGINES[os.environ.get("ENGINE", "onnxruntime")]()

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
        """The answer to each request's batch, from one run."""
        if len(batches) == 1:
            return [self._write(self.infer(batches[0]))]
        ends = np.cumsum([len(batch) for batch in batches])
        return list(map(self._write, np.split(self.infer(np.concatenate(batches)), ends[:-1])))

    def answer(self, bodies):
        return self.run([self.decode(body) for body in bodies])

    def _write(self, result):
        if not CLASSES:
            return result.tobytes()
        rows = [{"probabilities": dict(zip(CLASSES, row, strict=True))} for row in result.tolist()]
        return orjson.dumps({"predictions": rows})

    def _pixels(self, data):
        height, width, channels = self.shape
        image = Image.open(io.BytesIO(data))
        if DRAFT:
            image.draft(None, (width, height))
        image = image.convert("L" if channels == 1 else "RGB")
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(self.shape)


def on_onnxruntime():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(os.environ["GRAPH"], options)
    return lambda x: session.run(None, {"x": x})[0], session.get_inputs()[0].shape[1:]


def on_openvino():
    """It chooses bf16 where the CPU has it."""
    import openvino

    options = {"INFERENCE_NUM_THREADS": THREADS, "ENABLE_CPU_PINNING": False}
    model = openvino.Core().compile_model(os.environ["GRAPH"], "CPU", options)
    return lambda x: model(x)[0], (224, 224, 3)


def on_torch():
    import torch
    from dinov2 import ClassToken

    torch.set_num_threads(THREADS)
    has_bf16 = torch.cpu._is_avx512_bf16_supported()
    model = ClassToken(os.environ["WEIGHTS"]).to(torch.bfloat16 if has_bf16 else torch.float32)
    return torch.inference_mode()(lambda x: model(torch.tensor(x)).float().numpy()), (224, 224, 3)


ENGINES = {"onnxruntime": on_onnxruntime, "openvino": on_openvino, "torch": on_torch}
