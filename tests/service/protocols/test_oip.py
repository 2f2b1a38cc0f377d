import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.samples import rows, saved


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield client


def tensor(array, datatype, binary=True):
    return [triton.InferInput("x", list(array.shape), datatype).set_data_from_numpy(array, binary)]


def test_health_and_metadata(client, server):
    assert server.http.get("/v2/health/live").json()["live"] is True
    assert server.http.get("/v2/health/ready").json()["ready"] is True
    assert client.is_server_live()
    assert client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert [client.is_model_ready("shapes", v) for v in ("", "2", "3")] == [True, True, False]
    about = client.get_model_metadata("shapes")
    assert (about["versions"], about["platform"]) == (["1", "2"], "onnx_onnxv1")
    assert about["inputs"] == [{"name": "x", "datatype": "UINT8", "shape": [-1, 20, 20, 3]}]
    assert about["outputs"][0] == {"name": "codes", "datatype": "FP32", "shape": [-1, 32]}


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_all_outputs_come_by_default(client, shapes, images, binary, compression):
    batch = np.tile(images, (25, 1, 1, 1))
    result = client.infer(
        "shapes",
        tensor(batch, "UINT8", binary),
        request_id="7",
        request_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "7"
    np.testing.assert_allclose(result.as_numpy("codes"), shapes.encode(batch), atol=1e-6)
    assert [label.decode() for label in result.as_numpy("label")] == [
        p["label"] for p in shapes.classify(batch)
    ]
    assert result.as_numpy("factor_gain").shape == (300,)


def test_each_output_chooses_its_own_form(client):
    x, columns = rows(6)
    wanted = [
        triton.InferRequestedOutput("label", binary_data=False),
        triton.InferRequestedOutput("codes"),
    ]
    result = client.infer("rows", tensor(x, "FP32"), model_version="1", outputs=wanted)
    assert result.get_output("label")["data"] == list(columns["label"])
    assert result.get_output("codes")["parameters"] == {"binary_data_size": 6 * 64 * 4}
    assert result.get_output("probabilities") is None


def test_image_files_go_as_bytes(client, shapes, images):
    files = np.array([saved(image) for image in images], dtype=object)
    np.testing.assert_allclose(
        client.infer("shapes", tensor(files, "BYTES")).as_numpy("codes"),
        shapes.encode(images),
        atol=1e-6,
    )


def test_errors_have_the_protocols_form(client, server, images):
    with pytest.raises(InferenceServerException, match="no model 'absent'"):
        client.infer("absent", tensor(images, "UINT8"))
    with pytest.raises(InferenceServerException, match="the model takes"):
        client.infer("shapes", tensor(images[:, :5], "UINT8"))
    wrapping = {
        "inputs": [
            {"name": "x", "shape": [1, 20, 20, 3], "datatype": "UINT8", "data": [256] * 1200}
        ]
    }
    assert server.http.post("/v2/models/shapes/infer", json=wrapping).json() == {
        "error": "data holds values that are not UINT8"
    }


def test_schemathesis_finds_no_server_error_or_undocumented_answer(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "rows"\n"path.version" = "1"\n'
    )
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    options = [
        "--checks",
        checks,
        "--max-examples",
        "25",
        "--seed",
        "1",
        "--phases",
        "coverage,fuzzing",
    ]
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}/openapi.json",
        *options,
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout
