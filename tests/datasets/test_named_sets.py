import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest

from npga.datasets import files, open_data, small_norb
from npga.errors import InputError, NotFoundError
from npga.inputs.sources import Columns
from npga.training.data.loading import load_dataset


def test_digits_have_a_label_and_two_kinds_of_factor_and_no_original_in_both_splits():
    train, test = (open_data("digits", split) for split in ("train", "test"))
    data = load_dataset(train, Columns())
    assert [o.target.kind for o in data.targets] == ["discrete", "periodic", "discrete"]
    originals = [
        {v for c in s.chunks() for v in c.table["original"].to_pylist()} for s in (train, test)
    ]
    assert not originals[0] & originals[1]


def test_small_norb_is_read_from_the_publishers_format_zipped_or_not(tmp_path):
    pairs = np.random.default_rng(0).integers(0, 256, (2, 2, 96, 96), np.uint8)
    stem = tmp_path / small_norb.STEMS["train"]
    parts = {
        "dat.mat.gz": gzip.compress(
            struct.pack("<6i", 0x1E3D4C55, 4, 2, 2, 96, 96) + pairs.tobytes()
        ),
        "cat.mat": struct.pack("<7i", 0x1E3D4C54, 1, 2, 1, 1, 0, 4),
        "info.mat": struct.pack("<13i", 0x1E3D4C54, 2, 2, 4, 1, 4, 0, 34, 5, 9, 8, 2, 0),
    }
    for name, data in parts.items():
        stem.with_name(f"{stem.name}-{name}").write_bytes(data)
    data = load_dataset(open_data("small-norb", "train", tmp_path), Columns())
    assert data.spec.views == ("left", "right")
    assert (data.samples(data.spec)[..., 0] == pairs).all()
    assert data.label.target.classes == ("animal", "car")
    assert [factor.values.tolist() for factor in data.factors[:2]] == [[30, 70], [340, 20]]
    with pytest.raises(NotFoundError, match="testing-dat"):
        open_data("small-norb", "test", tmp_path)


def test_fashion_mnist_is_read_from_idx_files(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(
        struct.pack(">4i", 0x803, 2, 2, 3) + bytes(range(12))
    )
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, 2) + bytes([9, 1]))
    head = open_data("fashion-mnist", "test", tmp_path).head
    assert head.array.tolist() == np.arange(12).reshape(2, 2, 3).tolist()
    assert head.table["label"].to_pylist() == ["boot", "trouser"]


def test_oil_flow_is_read_from_text_and_a_damaged_file_is_named(tmp_path):
    np.savetxt(tmp_path / "DataVdn.txt", np.arange(24).reshape(2, 12))
    np.savetxt(tmp_path / "DataVdnLbls.txt", np.eye(3)[[2, 0]])
    table = open_data("oil-flow", "validation", tmp_path).head.table
    assert table.select(["x12", "phase"]).to_pydict() == {
        "x12": [11, 23],
        "phase": ["phase3", "phase1"],
    }
    (tmp_path / "DataVdn.txt").write_text("<html>")
    with pytest.raises(InputError, match=r"DataVdn\.txt is damaged"):
        open_data("oil-flow", "validation", tmp_path)


def test_a_download_is_checked_and_then_kept(tmp_path):
    (tmp_path / "numbers.bin").write_bytes(b"\1\2")
    checksum, parse = (
        hashlib.sha256(b"\1\2").hexdigest(),
        functools.partial(np.frombuffer, dtype="u1"),
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{host.server_port}/numbers.bin"
        with pytest.raises(NotFoundError, match=r"checksum differs.*--data-dir"):
            files.read(url, "0" * 64, None, parse)
        assert files.read(url, checksum, None, parse).tolist() == [1, 2]
        host.shutdown()
    assert files.read(url, checksum, None, parse).tolist() == [1, 2]
