"""Small data sets with known answers, and their bytes as users would send them."""

import io

import numpy as np
from PIL import Image

from npga.inputs.sources import Columns, from_arrays
from npga.training.data.loading import load_dataset

SHAPES = np.array(["across", "down", "ring"])
AWKWARD = np.array(["01", "NA", "1.0", "=1+1", "<script>alert(1)</script>", "猫"])


def pictures(count, seed=0, side=20):
    """Noisy colour pictures of three shapes, dim or bright."""
    random = np.random.default_rng(seed)
    kinds, gains = np.arange(count) % 3, random.uniform(0.4, 1, count)
    y, x = np.mgrid[:side, :side][:, None] / side - random.uniform(0.4, 0.6, (2, count, 1, 1))
    distance = np.choose(kinds[:, None, None], [abs(y), abs(x), abs(np.hypot(x, y) - 0.25)])
    ink = (distance < 0.08)[..., None] * random.uniform(120, 200, (count, 1, 1, 3))
    images = (ink + random.uniform(20, 50, ink.shape)) * gains[:, None, None, None]
    return images.astype(np.uint8), {"label": SHAPES[kinds], "gain": gains}


def rows(count, seed=0):
    """Six clusters under awkward names, with an angle in two columns and a size in another."""
    random = np.random.default_rng(seed)
    kinds, angle, size = (
        np.arange(count) % 6,
        random.uniform(0, 360, count),
        random.normal(size=count),
    )
    x = 5 * np.eye(6)[kinds] + random.normal(size=(count, 6)) / 2
    x = np.column_stack([x, np.cos(np.radians(angle)), np.sin(np.radians(angle)), size]).round(4)
    columns = dict(zip("abcdefghi", x.T, strict=True))
    return x.astype(np.float32), columns | {
        "label": AWKWARD[kinds],
        "angle": angle,
        "size": 100 + 10 * size,
    }


def picture_set(count=240, views=1, **options):
    images, values = pictures(count, **options)
    x = images if views == 1 else np.stack([images, images[:, :, ::-1]], axis=1)
    return load_dataset(from_arrays("pictures", x, values, Columns()), Columns(factors=("gain",)))


def row_set(count=240):
    factors = ("angle:periodic=360", "size")
    return load_dataset(
        from_arrays("rows", None, rows(count)[1], Columns()), Columns(factors=factors)
    )


def table(x, label, group=None):
    values = {"label": label} if group is None else {"label": label, "group": group}
    columns = Columns(group=None if group is None else "group")
    return load_dataset(from_arrays("table", x, values, Columns()), columns)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def write_folder(folder, count, seed=0):
    images, values = pictures(count, seed)
    for i, (image, label) in enumerate(zip(images, values["label"], strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{i:04}.png").write_bytes(saved(image))
    return folder


def write_table(path, columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")
    return path
