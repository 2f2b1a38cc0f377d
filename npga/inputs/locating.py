"""Where a table's images are, when its cells are ids, bare names or another machine's paths."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from npga.errors import InputError, NotFoundError
from npga.inputs.cells import holds_images, is_embedded, text
from npga.inputs.images import is_image_name
from npga.inputs.names import is_identifier
from npga.inputs.sources import Count, Source
from npga.inputs.splits import is_visible, role_in

_SAMPLE = 32
_FOLDERS, _ENTRIES = 256, 256
"""How far to look beside a table, which may well lie in a home folder and have no images."""
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")
"""What Label Studio puts before a file's name."""
_NAMES_A_FILE = re.compile(r"image|img|file|photo|picture|name|path", re.IGNORECASE)


@dataclass(frozen=True)
class Index:
    """The images below a folder, by their names without the suffix."""

    paths: Mapping[str, Sequence[str]]

    @classmethod
    def below(cls, folder: Path, role: str | None, count: Count) -> Index:
        """Folders of other splits than `role` often use the same names, and are passed over."""
        paths, seen = defaultdict(list), set()
        for place, folders, names in os.walk(root := str(folder.absolute()), followlinks=True):
            if (real := os.path.realpath(place)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(filter(is_visible, folders))
            for name in filter(is_visible, filter(is_image_name, names)):
                paths[_stem(name)].append(f"{place}/{name}")
            count(len(names))
        for found in paths.values():
            if role and len(found) > 1:
                own = [p for p in found if _roles_of(p.removeprefix(root)) <= {role}]
                found[:] = own or found
        return cls(dict(paths))

    def matches(self, cell: str) -> Sequence[str]:
        """The files whose paths end most like the cell."""
        for parts in _spellings(cell):
            if found := self.paths.get(_stem(parts[-1])):
                if len(found) == 1:
                    return found
                likeness = {path: _likeness(parts, path) for path in found}
                best = max(likeness.values())
                return [path for path in found if likeness[path] == best]
        return ()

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
    if not folder:
        in_place = named and 2 * sum(map(source.exists, cells)) > len(cells)
        if in_place or not _lies_below(source.base, cells):
            return source
    index = Index.below(
        folder or source.base, role_in(Path(source.name).stem) or role_in(split), count
    )
    columns = named or [
        name
        for name, sample in samples.items()
        if 2 * sum(bool(index.matches(cell)) for cell in sample) > len(sample)
    ]
    if not columns:
        if folder:
            raise InputError(f"no column of {source.name} names the images in {folder}")
        return source
    base = folder or source.base
    remark = f"the images that {columns[0]!r} names are found below {base}"
    return replace(
        source,
        base=base,
        find=index,
        image_columns=tuple(columns),
        remarks=(*source.remarks, remark),
    )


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
            if (says_so and not is_saved_index) or all(re.search(r"[^\d.,eE+-]", c) for c in cells):
                yield field.name


def _sample(source: Source, name: str) -> list[str]:
    return [cell for cell in text(next(source.head.slices(_SAMPLE)), name) if cell]


def _lies_below(base: Path, cells: Sequence[str]) -> bool:
    """A glance into the nearest folders for any of the images."""
    stems = {_stem(parts[-1]) for cell in cells for parts in _spellings(cell)}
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
        suffixes = {Path(entry.name).suffix for entry in entries if is_image_name(entry.name)}
        if any(os.access(folder / (s + end), os.F_OK) for end in suffixes for s in stems):
            return True
    return False


def _spellings(cell: str) -> Iterator[list[str]]:
    """The cell as a path, then as a URL, and then as the name of an upload."""
    yield normalize("NFC", cell).replace("\\", "/").replace("\0", "").split("/")
    *folders, name = re.split(r"[/\\=]", normalize("NFC", unquote(cell)).replace("\0", ""))
    yield [*folders, name]
    yield [_UPLOADED.sub("", name)]


def _stem(name: str) -> str:
    return normalize("NFC", name.rpartition(".")[0] if is_image_name(name) else name)


def _likeness(parts: Sequence[str], path: str) -> tuple[int, bool]:
    """How many of the last folders agree, and whether the suffix does too."""
    *folders, name = normalize("NFC", path).split("/")
    pairs = zip(parts[-2::-1], folders[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), parts[-1] == name


def _roles_of(path: str) -> set[str]:
    return {role for folder in path.split("/")[:-1] if (role := role_in(folder))}
