"""A folder that holds a data set's splits, under the names that people give them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from npga.errors import InputError, NotFoundError
from npga.inputs.names import fold, listing

_WORDS = {
    "train": "train(?:ing)?",
    "test": "test(?:ing)?|hold[-_ ]?out",
    "validation": "val(?:id(?:ation|ate)?)?|dev|eval(?:uation)?",
    "prediction": "pred(?:ict(?:ions?)?)?|unlabell?ed",
}
_SPLIT = re.compile(rf"(.*[^a-z])?(?:{'|'.join(f'({words})' for words in _WORDS.values())})(.*)")
_FILLER = re.compile(r"[\W\d_]|data|set|split|images?|imgs?|files")
_SHARD = re.compile(r"-\d+-of-\d+.*")
TABLES = (".csv", ".tsv", ".parquet", ".npz", ".xlsx", ".jsonl")


@dataclass(frozen=True)
class Found:
    """The folder or table to read."""

    path: Path
    others: tuple[Path, ...] = ()
    """The other splits, where they lie inside `path`."""
    beside: tuple[Path, ...] = ()
    """All that lies outside `path`."""
    tables: tuple[Path, ...] = ()


def find_split(folder: Path, wanted: str) -> Found:
    folders, splits = _subfolders(folder), _named_splits(folder)
    if not any(role == "train" and _is_split(p, splits, folders) for p, role in splits.items()):
        # Beside the classes, a folder that holds the same classes is a split.
        names = {fold(path.name) for path in folders}
        splits = {p: role for p, role in splits.items() if p.is_dir() and _classes_in(p) & names}
        if not splits:
            return _find_below(folder, folders, wanted)
        if role_of(wanted) == "train" and "train" not in splits.values():
            return Found(folder, tuple(splits))
    elif [*splits] == folders and len(folders) == 1:
        wanted = "train"  # Nothing else can be meant.
    chosen = _choose(folder, wanted, splits)
    tables = tuple(path for path in splits if path.is_file())
    return Found(chosen, beside=_all_but(folder, chosen), tables=tables)


def role_of(name: str) -> str | None:
    """The split that a name stands for by itself, as `Testing` and `train_set` do."""
    role, rest = _parse(name)
    return None if rest else role


def role_in(name: str) -> str | None:
    """The split that a name speaks of, as `train_images` and `leaves-test` do."""
    role, rest = _parse(name)
    words = re.findall(r"[a-z]+", fold(name))
    return role if not rest or role in map(role_of, words) else None


def choose_shards(tables: list[Path], wanted: str) -> list[Path]:
    """Of a folder's tables: a lone one, or the Parquet files of the wanted split."""
    if len(tables) < 2:
        return tables
    splits = defaultdict(list)
    for path in tables:
        numbered = re.fullmatch(r"(part|data|shard|chunk)?[-_.]?\d.*", path.stem)
        splits[path.with_name("_" if numbered else _SHARD.sub("", path.stem))].append(path)
    if len(splits) == 1 and all(path.suffix.lower() == ".parquet" for path in tables):
        return tables
    if len({path.parent for path in splits}) > 1 or not any(role_of(p.name) for p in splits):
        raise InputError(f"give one of these as DATA: {listing(list(map(str, tables)), 6)}")
    named = [path for path in splits if fold(path.name) == fold(wanted)]
    alike = [path for path in splits if role_of(path.name) == (role_of(wanted) or wanted)]
    if not (chosen := named or alike):
        raise _no_split(tables[0].parent, wanted, splits)
    return splits[chosen[0]]


def is_shard(name: str) -> bool:
    return _SHARD.search(name) is not None


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _find_below(folder: Path, folders: list[Path], wanted: str) -> Found:
    """The splits may be inside a wrapper, or inside each class."""
    if len(folders) == 1 and not folders[0].is_symlink():
        inner = find_split(folders[0], wanted)
        if inner != Found(folders[0]):
            return replace(inner, beside=inner.beside + _all_but(folder, folders[0]))
    others: list[Path] = []
    for each in folders:
        splits = {path: role for path, role in _named_splits(each).items() if path.is_dir()}
        if len(roles := set(splits.values())) < 2 or "train" not in roles:
            return Found(folder)
        others += splits.keys() - {_choose(each, wanted, splits)}
    return Found(folder, tuple(others))


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(folder / e.name for e in entries if is_visible(e.name) and e.is_dir())


def _all_but(folder: Path, kept: Path) -> tuple[Path, ...]:
    return tuple(sorted(set(folder.iterdir()) - {kept}))


def _parse(name: str) -> tuple[str | None, str]:
    """The role, and what else the name says."""
    if not (match := _SPLIT.fullmatch(fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))):
        return None, ""
    before, *words, after = match.groups()
    role = next(role for role, word in zip(_WORDS, words, strict=True) if word)
    return role, _FILLER.sub("", f"{before or ''} {after}")


def _named_splits(folder: Path) -> dict[Path, str]:
    """`seg_train` is a split beside `seg_test`, and `test_tube` beside `train` is not."""
    names = (name for name in os.listdir(folder) if _is_whole_table(name))  # noqa: PTH208
    parsed = {folder / name: _parse(Path(name).stem) for name in sorted(filter(is_visible, names))}
    parsed |= {path: _parse(path.name) for path in _subfolders(folder)}
    pairs = {(role, rest) for role, rest in parsed.values() if role}
    paired = {rest for role, rest in pairs if role != "train" and ("train", rest) in pairs}
    return {path: role for path, (role, rest) in parsed.items() if role and rest in {"", *paired}}


def _is_whole_table(name: str) -> bool:
    return name.lower().endswith(TABLES) and not is_shard(name)


def _is_split(train: Path, splits: dict[Path, str], folders: list[Path]) -> bool:
    """Trains are a class of their own, beside buses and cars."""
    if train.is_file() or folders == [train]:
        return True
    return any(role != "train" for role in splits.values())


def _classes_in(folder: Path) -> set[str]:
    return {fold(path.name) for path in _subfolders(folder)} - {fold(folder.name)}


def _choose(folder: Path, wanted: str, splits: dict[Path, str]) -> Path:
    named = [path for path in splits if fold(wanted) in (fold(path.name), fold(path.stem))]
    alike = [path for path, role in splits.items() if role == role_of(wanted)]
    matches = alike if wanted in _WORDS else named or alike
    if not matches:
        raise _no_split(folder, wanted, splits)
    # Class folders come before a table, and a table before the loose images that it labels.
    folders = [path for path in matches if path.is_dir()]
    tables = [path for path in matches if path.is_file()]
    best = [path for path in folders if _classes_in(path)] or tables or folders
    if len(best := [path for path in best if path in named] or best) > 1:
        names = listing([path.name for path in best])
        raise InputError(f"{folder} has several splits like {wanted!r}; give one as DATA: {names}")
    return best[0]


def _no_split(folder: Path, wanted: str, splits: Iterable[Path]) -> NotFoundError:
    names = listing([path.name for path in splits])
    return NotFoundError(f"{folder} has no split {wanted!r}; choose one with --split: {names}")
