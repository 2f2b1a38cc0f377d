"""A request for codes in each of the other protocols, and the codes in any answer."""

import base64
import json

import numpy as np
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse

from benchmarks.harness import Request
from npga.inputs.arrays import read_npy

GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
_HEADER_LENGTH = "inference-header-content-length"


def oip(name, array):
    size = {"binary_data_size": array.nbytes}
    tensor = {"name": "x", "shape": array.shape, "datatype": "UINT8", "parameters": size}
    wanted = {"name": "codes", "parameters": {"binary_data": True}}
    head = json.dumps({"inputs": [tensor], "outputs": [wanted]}).encode()
    path = f"/v2/models/{name}/infer"
    return Request(path, head + array.tobytes(), {_HEADER_LENGTH: str(len(head))})


def oip_grpc(name, array):
    message = ModelInferRequest(
        model_name=name,
        inputs=[{"name": "x", "shape": array.shape, "datatype": "UINT8"}],
        outputs=[{"name": "codes"}],
        raw_input_contents=[array.tobytes()],
    )
    return Request(GRPC_INFER, message.SerializeToString())


def embeddings(name, files):
    images = [{"image": base64.b64encode(file).decode()} for file in files]
    body = json.dumps({"model": name, "input": images, "encoding_format": "base64"}).encode()
    return Request("/v1/embeddings", body, {"content-type": "application/json"})


def values(request, headers, body):
    """The numbers in an answer, flat."""
    if request.path == GRPC_INFER:
        return np.frombuffer(ModelInferResponse.FromString(body).raw_output_contents[0], np.float32)
    if _HEADER_LENGTH in headers:
        return np.frombuffer(body[int(headers[_HEADER_LENGTH]) :], np.float32)
    if "accept" in request.headers:
        return read_npy(body).ravel()
    if "codes" in (document := json.loads(body)):
        return np.ravel(document["codes"])
    codes = (base64.b64decode(item["embedding"]) for item in document["data"])
    return np.frombuffer(b"".join(codes), np.float32)
