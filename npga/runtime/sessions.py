"""onnxruntime sessions that run where they were asked to, or not at all."""

from collections.abc import Sequence
from importlib import metadata
from typing import Literal

import onnxruntime as ort

from npga.errors import SetupError
from npga.machine import cpu_count
from npga.store.manifest import CLIPPED

type Device = Literal["auto", "cpu", "cuda"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

ort.disable_telemetry_events()


def choose_provider(device: Device) -> str:
    """CUDA if it was asked for, or if it works and nothing was. Otherwise say what is wrong."""
    if device == "cpu" or (device == "auto" and CUDA not in ort.get_available_providers()):
        return CPU
    try:
        _check_cuda()
    except SetupError:
        if device == "cuda":
            raise
        return CPU
    return CUDA


def open_session(
    graph: bytes, provider: str = CPU, threads: int | None = None
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or cpu_count()
    options.log_severity_level = 3
    # Threads that spin between runs would take the cores from image decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Batches come in every size, and a memory plan would be cached for each.
    options.enable_mem_pattern = False
    settings = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"} if provider == CUDA else {}
    session = ort.InferenceSession(graph, options, providers=[(provider, settings)])
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise SetupError("onnxruntime could not start CUDA; check the driver, CUDA and cuDNN")
    return session


def cut(graph: bytes, values: Sequence[str]) -> bytes:
    """The graph without all that `values` do not need: onnxruntime would run it regardless."""
    import onnx.utils

    model = onnx.load_model_from_string(graph)
    checks = [output.name for output in model.graph.output if output.name == CLIPPED]
    kept = onnx.utils.Extractor(model).extract_model(["x"], [*values, *checks])
    return bytes(kept.SerializeToString())


def _check_cuda() -> None:
    wheels = {wheel.name for wheel in metadata.distributions()} & {"onnxruntime", "onnxruntime-gpu"}
    if len(wheels) > 1 or CUDA not in ort.get_available_providers():
        found = "both onnxruntime wheels are" if len(wheels) > 1 else "only its CPU wheel is"
        raise SetupError(
            f"CUDA needs onnxruntime-gpu alone, but {found} installed: "
            "pip uninstall onnxruntime onnxruntime-gpu, then pip install onnxruntime-gpu"
        )
    import onnx.parser

    ort.preload_dlls()
    probe = '<ir_version: 8, opset_import: ["": 18]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    open_session(onnx.parser.parse_model(probe).SerializeToString(), CUDA)
