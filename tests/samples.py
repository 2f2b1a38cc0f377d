"""Small data sets with known answers, and their bytes as users would send them."""

import io
import zipfile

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


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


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


def mixed_rows(count, seed=0):
    """A table of text as people keep it. The label shows in `site`, and nowhere else."""
    random = np.random.default_rng(seed)
    kinds = np.arange(count) % 3
    sites = np.array([["North", "Coast"], ["South", "Hills"], ["East", "Delta"]])
    days = np.datetime64("2021-01-01") + random.integers(0, 1000, count).astype("m8[D]")
    return {
        "site": sites[kinds, random.integers(0, 2, count)],
        "age": [
            random.choice(["", "NA"]) if i % 7 == 0 else str(20 + i % 41) for i in range(count)
        ],
        "seen": [day.item().strftime("%d/%m/%Y") for day in days],
        "paid": random.choice(["True", "False"], count),
        "name": [f"person {i}" for i in range(count)],
        "label": SHAPES[kinds],
    }


def write_workbook(path, sheets, merged=()):
    """The least that makes an .xlsx file."""

    def cell(value):
        text = f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return "<c/>" if value is None else text if type(value) is str else f"<c><v>{value}</v></c>"

    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    link = '<Relationship Id="{0}" Type="x/worksheet" Target="worksheets/{0}.xml"/>'
    merges = "".join(f'<mergeCells><mergeCell ref="{cells}"/></mergeCells>' for cells in merged)
    links = "".join(map(link.format, sheets))
    with zipfile.ZipFile(path, "w") as file:
        main = (
            '<Relationship Id="a" Type="x/relationships/officeDocument" Target="xl/workbook.xml"/>'
        )
        file.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        file.writestr("xl/workbook.xml", f"<workbook><sheets>{listed}</sheets></workbook>")
        file.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f"<worksheet><sheetData>{data}</sheetData>{merges}</worksheet>"
            file.writestr(f"xl/worksheets/{name}.xml", sheet)
