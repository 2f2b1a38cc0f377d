"""How long it takes to read a large table and to list a large folder, at two sizes.

python benchmarks/reading.py
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from npga.inputs.opening import open_path
from npga.inputs.sources import Columns
from npga.training.data.loading import load_dataset

ROWS, FILES = 1_000_000, 500_000


def write_table(path: Path, count: int) -> Path:
    """Twelve columns: an identifier, numbers with gaps, categories, dates and a label."""
    random = np.random.default_rng(0)
    columns = {"id": np.arange(count)}
    for i in range(7):
        gaps = random.random(count) < 0.02 * (i < 2)
        columns[f"x{i}"] = pa.array(random.normal(size=count).round(4), mask=gaps)
    for name in ("site", "maker", "label"):
        columns[name] = random.choice([f"{name} {i}" for i in range(5)], count)
    columns["seen"] = np.datetime64("2020-01-01") + random.integers(0, 1000, count).astype("m8[D]")
    pyarrow.csv.write_csv(pa.table(columns), path)
    return path


def write_folder(folder: Path, count: int) -> Path:
    for i in range(100):
        (place := folder / f"class {i}").mkdir(parents=True)
        for j in range(count // 100):
            (place / f"{j}.jpg").touch()
    return folder


def read_table(path: Path) -> int:
    return len(load_dataset(open_path(path, "train"), Columns()))


def list_folder(folder: Path) -> int:
    return sum(map(len, open_path(folder, "train").chunks()))


def measure(work, path: Path) -> None:
    before, began = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    count = work(path)
    after, seconds = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter() - began
    print(
        f"{work.__name__}: {count:>9,} in {seconds:.2f} s "
        f"({after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.2f} s of CPU), "
        f"{(after.ru_maxrss - before.ru_maxrss) / 1024:.0f} MB more memory",
        flush=True,
    )


def in_own_process(work, *arguments) -> None:
    """So that one step's peak of memory is not another's."""
    process = multiprocessing.Process(target=work, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for write, work, name, most in (
            (write_table, read_table, "{}.csv", ROWS),
            (write_folder, list_folder, "{}", FILES),
        ):
            for count in (most // 10, most):
                in_own_process(write, path := Path(scratch, name.format(count)), count)
                in_own_process(measure, work, path)
