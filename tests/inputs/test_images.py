import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from npga.errors import InputError, LimitError
from npga.inputs import images as rule
from npga.inputs.images import decode, from_pil
from npga.inputs.plain import decode_plain
from npga.inputs.spec import ImageSpec
from npga.training.data.survey import Inspection, Survey, spec_of_arrays
from tests.samples import pictures, saved

RGB = ImageSpec(height=20, width=20, channels=3, source_size=(20, 20))
GREY = RGB.model_copy(update={"channels": 1})
PICTURE = pictures(3)[0][2]
SMOOTH = Image.fromarray(PICTURE).resize((330, 210), Image.Resampling.BICUBIC)


def gap(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "PPM", "WEBP"])
def test_lossless_formats_give_the_pixels(kind):
    assert (decode(saved(PICTURE, kind, lossless=True), RGB) == PICTURE).all()


@pytest.mark.parametrize("kind", ["JPEG", "GIF", "AVIF", "HEIF"])
def test_lossy_formats_come_close(kind):
    pytest.importorskip("pillow_heif").register_heif_opener()
    assert gap(decode(saved(SMOOTH, kind), RGB), from_pil(SMOOTH, RGB)) < 2.5


def test_heic_without_its_package_says_what_to_install(monkeypatch):
    monkeypatch.setattr(rule, "find_spec", lambda _name: None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        decode(b"\0\0\0\x18ftypheic" + bytes(40), RGB)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_gives_the_upright_image(kind, orientation):
    exif, turned = Image.Exif(), SMOOTH.copy()
    turned.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    exif[0x0112] = orientation
    data = saved(ImageOps.exif_transpose(turned), kind, exif=exif, lossless=True)
    assert gap(decode(data, RGB), from_pil(SMOOTH, RGB)) <= (2.5 if kind == "JPEG" else 0)
    assert Survey().inspect(data) == Inspection(210, 330)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    grey = PICTURE[..., 0]
    assert (decode(saved(grey.astype(np.uint16) * 257, kind), GREY)[..., 0] == grey).all()


def test_float_tiffs_are_read_from_zero_to_one():
    grey = PICTURE[..., 0]
    assert (decode(saved(grey.astype(np.float32) / 255, "TIFF"), GREY)[..., 0] == grey).all()


def test_transparency_of_every_kind_is_laid_over_white():
    palette = Image.new("P", (20, 20), 0)
    for data in (
        saved(Image.new("RGBA", (20, 20), (9, 9, 9, 0))),
        saved(Image.new("LA", (20, 20), (9, 0))),
        saved(palette, transparency=0),
        saved(palette, "GIF", transparency=0),
        saved(Image.new("RGB", (20, 20), (1, 2, 3)), transparency=(1, 2, 3)),
    ):
        assert (decode(data, RGB) == 255).all()
    assert (decode(saved(Image.new("RGBA", (20, 20), (0, 0, 0, 128))), RGB) == 127).all()


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
@pytest.mark.parametrize(
    ("ink", "rgb"), [((0, 0, 0, 255), (0, 0, 0)), ((255, 0, 0, 128), (0, 127, 127))]
)
def test_cmyk_keeps_its_blacks(kind, ink, rgb):
    assert gap(decode(saved(Image.new("CMYK", (20, 20), ink), kind), RGB), np.array(rgb)) < 2


@pytest.mark.parametrize("mode", ["1", "P"])
def test_palette_and_bilevel_images_are_filtered_like_any_other(mode):
    checks = Image.fromarray((np.indices((80, 80)).sum(axis=0) % 2 * 255).astype(np.uint8))
    assert gap(decode(saved(checks.convert(mode)), GREY), 127) < 2


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 2)])
def test_any_size_is_stretched_to_the_models(size):
    assert (decode(saved(Image.new("L", size, 77)), RGB) == np.full((20, 20, 3), 77)).all()


def test_a_reduced_jpeg_stays_close_to_a_full_decode():
    data = saved(SMOOTH.resize((1600, 1200)), "JPEG")
    assert gap(decode(data, RGB), from_pil(Image.open(io.BytesIO(data)), RGB)) < 1


def test_a_model_of_large_photographs_has_the_jpeg_decoder_reduce_them_further():
    photo = SMOOTH.resize((1024, 768))
    large, small = (spec_of_arrays([np.asarray(p)[None]]).with_side(160) for p in (photo, SMOOTH))
    data = saved(photo, "JPEG", quality=95)
    assert rule.decoding_bytes(data, large) * 4 <= rule.decoding_bytes(data, small)
    assert gap(decode(data, large), np.asarray(photo.resize((large.width, large.height)))) < 1.5


@pytest.mark.parametrize("spec", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@given(
    subsampling=st.integers(0, 2),
    quality=st.integers(5, 100),
    progressive=st.booleans(),
    size=st.just((20, 20)) | st.tuples(st.integers(9, 500), st.integers(9, 500)),
)
def test_the_direct_jpeg_path_gives_pillows_pixels(
    spec, mode, subsampling, quality, progressive, size
):
    options = {"subsampling": subsampling, "quality": quality, "progressive": progressive}
    image = Image.fromarray(PICTURE).convert(mode).resize(size, Image.Resampling.NEAREST)
    direct, through_pillow = (
        saved(image, "JPEG", **options, **more) for more in ({}, {"comment": "Exif"})
    )
    assert decode_plain(through_pillow, spec) is None
    assert (decode_plain(direct, spec) == decode(through_pillow, spec)).all()


@given(arrays(np.uint8, (20, 20, 3)), st.booleans(), st.integers(0, 9))
def test_the_direct_png_path_gives_the_pixels(pixels, grey, level):
    pixels, spec = (pixels[..., 0], GREY) if grey else (pixels, RGB)
    data = saved(pixels, compress_level=level, dpi=(72, 72))
    assert (decode_plain(data, spec).squeeze() == pixels).all()


def test_no_flipped_bit_gives_the_direct_png_path_wrong_pixels():
    data = saved(PICTURE)
    for at in range(len(data)):
        damaged = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        pixels = decode_plain(damaged, RGB)
        assert pixels is None or (pixels == PICTURE).all()


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_file_of_the_models_own_size_is_still_turned_upright(kind):
    exif = Image.Exif()
    exif[0x0112] = 3
    assert (
        decode(saved(PICTURE, kind, exif=exif), RGB)[::-1, ::-1]
        == decode(saved(PICTURE, kind), RGB)
    ).all()


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(LimitError, match="330x210"):
        decode(saved(SMOOTH)[:100], RGB, max_pixels=1000)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "GIF", "WEBP"])
def test_a_file_cut_short_is_refused(kind):
    data = saved(SMOOTH, kind)
    with pytest.raises(InputError, match="cut short"):
        decode(data[: len(data) // 2], RGB)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM"]),
    st.integers(0, 600),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_file_decodes_or_is_refused(kind, at, junk):
    data = saved(PICTURE, kind)
    try:
        pixels = decode(data[:at] + junk + data[at + len(junk) :], RGB, max_pixels=10**6)
    except InputError:
        return
    assert pixels.shape == (20, 20, 3)
