import pickle

import numpy as np
import onnx
import onnxruntime as ort
import pandas as pd
import pytest
from PIL import Image

import npga
from npga.errors import InputError, SetupError
from npga.runtime import sessions
from tests import samples


def test_every_kind_of_image_input_gives_one_code(shapes, images, tmp_path):
    paths = [tmp_path / f"{i}.png" for i in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(samples.saved(image))
    expected = shapes.encode(images)
    assert (expected.shape, expected.dtype) == ((12, 32), np.float32)
    for inputs in (
        paths,
        np.array([str(path) for path in paths]),
        (path.read_bytes() for path in paths),
        [Image.fromarray(image) for image in images],
        list(images / 255),
        pd.Series(paths),
        pd.DataFrame({"image": paths, "other": 0}),
    ):
        np.testing.assert_array_equal(shapes.encode(inputs), expected)
    np.testing.assert_array_equal(shapes.encode(paths[3]), expected[3:4])
    assert shapes.encode([]).shape == (0, 32)


def test_views_come_together_or_one_after_another(store, images):
    model, pairs = npga.load("stereo", models=store.root), images.reshape(6, 2, 20, 20, 3)
    files = [samples.saved(image) for image in images]
    tuples = list(zip(files[::2], files[1::2], strict=True))
    named = [pd.Series({"view1": right, "view0": left}) for left, right in tuples]
    for inputs in (files, tuples, named, list(pairs)):
        np.testing.assert_allclose(model.encode(inputs), model.encode(pairs), atol=1e-5)
    with pytest.raises(InputError, match="a sample is 2 consecutive images"):
        model.encode(files[:3])


def test_rows_come_as_arrays_lists_mappings_or_frames(store):
    model, (x, columns) = npga.load("rows", models=store.root), samples.rows(6, seed=1)
    frame = pd.DataFrame(columns)
    for inputs in (
        x.tolist(),
        frame.iloc[:, ::-1],
        frame[list("ihgfedcba")],
        frame.to_dict("records"),
        [row for _, row in frame.iloc[:, ::-1].iterrows()],
        list(frame[list("ihgfedcba")].itertuples()),
        frame[list("ihgfedcba")].to_records(),
        [pd.Series(row) for row in x],
    ):
        np.testing.assert_array_equal(model.encode(inputs), model.encode(x))
    predictions = model.classify(x)
    assert [p["label"] for p in predictions] == list(columns["label"])
    assert [p["factors"]["size"] for p in predictions] == pytest.approx(columns["size"], abs=3)
    angles = np.array([p["factors"]["angle"] for p in predictions])
    assert model.manifest.factors[0].distance(angles, columns["angle"]).max() < 15


def test_a_bad_item_is_named_by_its_place_in_the_whole_input(shapes, images):
    files = [samples.saved(images[0])] * 700
    files[650] = b"junk"
    with pytest.raises(InputError, match="item 650: not an image") as caught:
        shapes.encode(files)
    assert pickle.loads(pickle.dumps(caught.value)).index == 650


@pytest.mark.parametrize("name", ["shapes", "stereo"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_code_does_not_depend_on_its_batch_and_parts_are_slices_of_it(store, name, precision):
    model = npga.load(name, models=store.root, precision=precision)
    batch = np.random.default_rng(0).integers(0, 256, (300, *model.spec.shape), np.uint8)
    batch[1:50] //= 40
    codes = model.encode(batch)
    alone = np.concatenate([model.encode(batch[i : i + 1]) for i in (0, 7, 299)])
    np.testing.assert_allclose(alone, codes[[0, 7, 299]], atol=1e-4)
    for part, (start, stop) in model.manifest.parts.items():
        np.testing.assert_allclose(model.encode(batch, part=part), codes[:, start:stop], atol=1e-5)


def test_a_part_computes_only_its_own_units(store):
    graph = (store.folder("rows") / "model.onnx").read_bytes()
    kept = onnx.load_model_from_string(sessions.cut(graph, ["part_size"])).graph
    assert [node.op_type for node in kept.node].count("Gemm") == 1


def test_a_bare_session_gives_our_codes_from_standard_operators(store, images):
    path = store.folder("shapes") / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = ort.InferenceSession(path, providers=[sessions.CPU])
    assert [output.name for output in session.get_outputs()] == [
        "codes",
        "probabilities",
        "factor_gain",
        "novelty",
    ]
    ours = npga.load(path.parent, precision="float32").encode(images)
    np.testing.assert_allclose(session.run(None, {"x": images})[0], ours, atol=1e-5)


@pytest.mark.skipif(sessions.CUDA in ort.get_available_providers(), reason="this is the GPU wheel")
def test_cuda_on_the_cpu_wheel_names_the_cause(store):
    with pytest.raises(SetupError, match="only its CPU wheel"):
        npga.load("shapes", models=store.root, device="cuda")


def test_both_wheels_together_are_named_as_the_cause(monkeypatch, tmp_path):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        (info := tmp_path / f"{name.replace('-', '_')}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SetupError, match="both onnxruntime wheels"):
        sessions.choose_provider("cuda")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(sessions.CUDA in ort.get_available_providers(), reason="this is the GPU wheel")
def test_a_session_that_fell_back_to_the_cpu_is_refused(store):
    with pytest.raises(SetupError, match="could not start CUDA"):
        sessions.open_session((store.folder("rows") / "model.onnx").read_bytes(), sessions.CUDA)
