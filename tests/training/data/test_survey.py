"""What training learns of images that are not plain 8-bit pictures."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from npga.errors import InputError
from npga.inputs.arrays import conform
from npga.inputs.images import decode
from npga.inputs.wire import as_raw
from npga.training.data.survey import Survey, spec_of_arrays
from tests.samples import pictures, saved

X = pictures(12)[0]


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def learned(files):
    survey = Survey()
    spec = survey.spec([[survey.inspect(file)] for file in files], "image {}".format, ("image",))
    return spec, np.stack([decode(file, spec) for file in files])


def likeness(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: saved(x[..., 0].astype(np.uint16)),
        lambda x: saved(x[..., 0].astype(np.uint16) * 16, "PPM"),
        lambda x: saved(x[..., 0].astype(np.uint16) + 30_000, "TIFF", compression="tiff_lzw"),
        lambda x: saved(x[..., 0].astype(np.float32) / 10 + 290, "TIFF"),
        lambda x: imagecodecs.png_encode(x.astype(np.uint16) * 4),
        lambda x: tiff(x.astype(np.uint16), photometric="rgb", compression="lzw"),
        lambda x: tiff(x[..., 0].astype(np.int16) * 10 - 1000),
        lambda x: tiff(x[..., 0] / 1e6),
    ],
)
def test_deep_and_float_files_keep_their_contrast(write):
    spec, pixels = learned([write(x) for x in X])
    assert likeness(pixels, X[..., : spec.channels]) > 0.999
    assert np.ptp(pixels) > 190
    assert (conform(as_raw(pixels, spec), spec) == pixels).all()


@pytest.mark.parametrize(
    "x", [X.astype(np.uint16) * 9, X / 127.5 - 1, X * 1.01, X.astype(np.int32) * 1000]
)
def test_arrays_on_any_scale_keep_their_contrast(x):
    assert likeness(conform(x, spec_of_arrays([x])), X) > 0.999


def test_hot_pixels_do_not_darken_the_rest():
    x = pictures(12, side=64)[0].astype(np.uint16) * 2
    x[:, 0, 0] = 65535
    assert np.ptp(conform(x, spec_of_arrays([x]))[:, 1:]) > 100


@pytest.mark.parametrize(
    "write",
    [
        lambda x: tiff(np.moveaxis(x, 2, 0), photometric="minisblack"),
        lambda x: tiff(x, photometric="minisblack", planarconfig="contig"),
        lambda x: tiff(np.moveaxis(x, 2, 0), photometric="minisblack", planarconfig="separate"),
        lambda x: tiff(x, photometric="rgb", extrasamples=["unspecified"]),
    ],
)
def test_every_band_and_page_is_read(write):
    x = np.concatenate([X, X[::-1, ..., :1]], axis=3)
    spec, pixels = learned([write(image) for image in x])
    assert (pixels == x).all()
    with pytest.raises(InputError, match="reads 4 bands or pages, but the image has 3"):
        decode(saved(X[0]), spec)


def test_a_thumbnail_page_is_not_a_band():
    small = [Image.new("RGB", (5, 5))]
    assert (
        learned([saved(x, "TIFF", save_all=True, append_images=small) for x in X])[1] == X
    ).all()


@pytest.mark.parametrize(
    ("fourth", "channels"), [(0, 4), (X[..., 0], 4), (255, 3), (255 * (X[..., 0] > 50), 3)]
)
def test_an_arrays_fourth_channel_is_alpha_only_if_it_looks_so(fourth, channels):
    x = np.concatenate([X, X[..., :1]], axis=3)
    x[..., 3] = fourth
    assert spec_of_arrays([x]).channels == channels


def test_one_coloured_image_among_many_makes_a_colour_model():
    grey = saved(X[0][..., :1].repeat(3, axis=2))
    assert learned([grey] * 300 + [saved(X[0])])[0].channels == 3


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (saved(X[0, ..., 0].astype(np.uint16) * 4), "below 4096 are ambiguous"),
        (tiff(X[:2], photometric="rgb"), "6 bands or pages"),
        (saved(np.dstack([X[0], np.zeros((20, 20), np.uint8)])), "wholly transparent"),
    ],
    ids=["dim", "pages", "transparent"],
)
def test_a_model_of_pictures_refuses_what_it_would_lose(odd, cause):
    with pytest.raises(InputError, match=cause):
        decode(odd, learned([saved(X[0])])[0])


def test_a_model_of_deep_images_refuses_another_scale():
    spec = spec_of_arrays([X.astype(np.uint16) * 9])
    for other, cause in ((X, "has 8 bits"), (X / 255, "runs from 0 to 1")):
        with pytest.raises(InputError, match=cause):
            conform(other, spec)
    with pytest.raises(InputError, match="has 8 bits"):
        decode(saved(X[0]), spec)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (saved(X[0, ..., 0].astype(np.uint16) * 4), "save all on one scale"),
        (tiff(X[:2], photometric="rgb"), "image 0 holds one picture, but image 1 holds 6 bands"),
    ],
    ids=["scales", "pages"],
)
def test_images_that_no_one_rule_suits_are_refused(other, cause):
    with pytest.raises(InputError, match=cause):
        learned([saved(X[0]), other])
