"""Where a table's images are, when its cells are ids, bare names or another machine's paths."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from npga.errors import InputError, NotFoundError
from npga.inputs.cells import holds_images, holds_only_numbers, is_embedded, text
from npga.inputs.images import is_image_name
from npga.inputs.names import is_identifier
from npga.inputs.sources import Count, Source
from npga.inputs.splits import is_visible, role_in

_SAMPLE = 32
_FOLDERS, _ENTRIES = 256, 256
"""How far to look beside a table, which may well lie in a home folder and have no images."""
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")
"""What Label Studio puts before a file's name."""
_NAMES_AN_IMAGE = re.compile(r"image|img|photo|picture|file_?name", re.IGNORECASE)
_NAMES_A_FILE = re.compile(rf"{_NAMES_AN_IMAGE.pattern}|file|name|path", re.IGNORECASE)
_HOLDS_TABLES = re.compile(r"^(ann|label|meta|csv|split)", re.IGNORECASE)


@dataclass(frozen=True)
class Index:
    """The images below a folder, by the keys of their names."""

    paths: Mapping[str, Sequence[str]]
    folder_names: Collection[str]
    foreign: Collection[str]
    """The folders of other splits, if those use the same names for other images."""

    @classmethod
    def below(cls, folder: Path, role: str | None, count: Count) -> Index:
        paths, places = defaultdict(list), {}
        for place, folders, names in os.walk(root := str(folder.absolute()), followlinks=True):
            if (real := os.path.realpath(place)) in places:
                folders.clear()
                continue
            places[real] = place = Path(place).as_posix()
            folders[:] = sorted(filter(is_visible, folders))
            for name in filter(is_visible, filter(is_image_name, names)):
                paths[_key(name)].append(f"{place}/{name}")
            count(len(names))
        roles = {p: set(map(role_in, Path(p).relative_to(root).parts)) for p in places.values()}
        foreign = {place for place, found in roles.items() if role and found - {role, None}}
        sides = ({_folder(path) in foreign for path in found} for found in paths.values())
        reused = any(len(each) > 1 for each in sides)
        folder_names = {normalize("NFC", Path(place).name) for place in places.values()}
        return cls(dict(paths), folder_names, foreign if reused else ())

    def matches(self, cell: str) -> Sequence[str]:
        """The files whose paths end most like the cell."""
        for parts in _spellings(cell):
            found = self.paths.get(_key(parts[-1]), ())
            if found := [path for path in found if self._may_be(parts, path)]:
                if len(found) == 1:
                    return found
                likeness = {path: _likeness(parts, path) for path in found}
                best = max(likeness.values())
                return [path for path in found if likeness[path] == best]
        return ()

    def _may_be(self, parts: Sequence[str], path: str) -> bool:
        """Where cat/1.png or a training image is missing, dog/1.png or a test image won't do."""
        if len(parts) > 1 and parts[-2] in self.folder_names:
            return f"/{parts[-2]}/" in normalize("NFC", path)
        return _folder(path) not in self.foreign

    def __call__(self, cell: str) -> str | None:
        if len(found := self.matches(cell)) > 1:
            raise InputError(f"it may be {found[0]} or {found[1]}; choose a folder with --images")
        return found[0] if found else None


def with_images_located(source: Source, folder: Path | None, split: str, count: Count) -> Source:
    """Look in `folder`, or else below the table if its cells are not paths from there."""
    if folder and not folder.is_dir():
        raise NotFoundError(f"--images: there is no folder {str(folder)!r}")
    if source.head.array is not None:
        return source
    named = [n for n in source.names if holds_images(source, n) and not is_embedded(source, n)]
    samples = {name: _sample(source, name) for name in named or _may_hold_ids(source)}
    cells = [cell for sample in samples.values() for cell in sample]
    if not folder and named and 2 * sum(map(source.exists, cells)) > len(cells):
        return source
    base = folder or next((p for p in _places_near(source.base) if _lies_below(p, cells)), None)
    if base is None:
        hinted = [name for name in samples if not named and _NAMES_AN_IMAGE.search(name)]
        remarks = (f"if {name!r} names images, say where they are with --images" for name in hinted)
        return replace(source, remarks=(*source.remarks, *remarks))
    index = Index.below(base, role_in(Path(source.name).stem) or role_in(split), count)
    columns = named or [
        name
        for name, sample in samples.items()
        if 2 * sum(bool(index.matches(cell)) for cell in sample) > len(sample)
    ]
    if not columns:
        if folder:
            raise InputError(f"no column of {source.name} names the images in {folder}")
        return source
    remark = f"the images that {columns[0]!r} names are found below {base}"
    return replace(
        source,
        base=base,
        find=index,
        image_columns=tuple(columns),
        remarks=(*source.remarks, remark),
    )


def _places_near(home: Path) -> Iterator[Path]:
    """A table's own folder and, if that is one for annotations, the folders of images beside it."""
    yield home
    if _HOLDS_TABLES.search((home := home.resolve()).name):
        beside = sorted(home.parent.glob("*/"))
        yield from (place for place in beside if _NAMES_AN_IMAGE.search(place.name))


def _may_hold_ids(source: Source) -> Iterator[str]:
    """Whole numbers count only under a name that says so, since any of them may name a file."""
    if any(is_embedded(source, name) for name in source.names):
        return
    for field in source.head.table.schema:
        if re.fullmatch(r"(large_)?string|u?int\d+", str(field.type)):
            cells = _sample(source, field.name)
            if len(cells) < 2 or 2 * len(set(cells)) <= len(cells):
                continue
            is_saved_index = field.name.startswith(("Unnamed: ", "__index"))
            says_so = is_identifier(field.name) or _NAMES_A_FILE.search(field.name)
            if (says_so and not is_saved_index) or not holds_only_numbers(source, field.name):
                yield field.name


def _sample(source: Source, name: str) -> list[str]:
    return [cell for cell in text(next(source.head.slices(_SAMPLE)), name) if cell]


def _lies_below(base: Path, cells: Sequence[str]) -> bool:
    """A glance into the nearest folders for any of the images."""
    stems = {_stem(parts[-1]) for cell in cells for parts in _spellings(cell)}
    keys = set(map(_key, stems))
    waiting = deque([base] if stems else [])
    for _ in range(_FOLDERS):
        if not waiting:
            break
        folder = waiting.popleft()
        try:
            with os.scandir(folder) as listed:
                some = list(islice(listed, None if folder == base else _ENTRIES))
            entries = [entry for entry in some if is_visible(entry.name)]
            waiting += sorted(folder / entry.name for entry in entries if entry.is_dir())
        except OSError:
            continue
        names = [entry.name for entry in entries if is_image_name(entry.name)]
        shapes = {(len(stem) * stem.isdigit(), end) for stem, end in map(os.path.splitext, names)}
        guesses = (stem.zfill(width) + end for width, end in shapes for stem in stems)
        if keys & set(map(_key, names)) or any(os.access(folder / g, os.F_OK) for g in guesses):
            return True
    return False


def _spellings(cell: str) -> Iterator[list[str]]:
    """The cell as a path, then as a URL, and then as the name of an upload."""
    yield normalize("NFC", cell).replace("\\", "/").replace("\0", "").split("/")
    *folders, name = re.split(r"[/\\=]", normalize("NFC", unquote(cell)).replace("\0", ""))
    yield [*folders, name]
    yield [*folders, _UPLOADED.sub("", name)]
    if "?" in cell:
        yield from _spellings(cell.partition("?")[0])


def _stem(name: str) -> str:
    return normalize("NFC", name.rpartition(".")[0] if is_image_name(name) else name)


def _key(name: str) -> str:
    """Windows and macOS ignore case, and a spreadsheet drops a number's leading zeros."""
    stem = _stem(name).casefold()
    return stem.lstrip("0") or "0" if stem.isdigit() else stem


def _likeness(parts: Sequence[str], path: str) -> tuple[int, bool, bool]:
    """How many of the last folders agree, and whether the name does, and then its suffix."""
    *folders, name = normalize("NFC", path).split("/")
    pairs = zip(parts[-2::-1], folders[::-1], strict=False)
    agreeing = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return agreeing, _stem(parts[-1]) == _stem(name), parts[-1] == name


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
