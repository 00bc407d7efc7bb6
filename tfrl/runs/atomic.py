"""Files and folders that appear whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

_UNFINISHED = ".unfinished-"


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, which then replaces `path`."""
    draft = _draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        for inner in (*draft.rglob("*"), draft):
            sync(inner)
        remove(path)
        draft.rename(path)
        sync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_file(path: Path, data: bytes) -> None:
    draft = _draft_of(path)
    try:
        draft.write_bytes(data)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(folder: Path) -> None:
    """Hides the folder first, so that nobody finds half of it."""
    if folder.exists():
        hidden = folder.with_name(f"{_UNFINISHED}old-{folder.name}")
        shutil.rmtree(hidden, ignore_errors=True)
        shutil.rmtree(folder.rename(hidden), ignore_errors=True)


def remove_unfinished(parent: Path) -> None:
    """Clears what a killed process left behind."""
    for path in list(parent.iterdir()) if parent.is_dir() else ():
        if path.name.startswith(_UNFINISHED):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def has_content(folder: Path, ignoring: tuple[str, ...] = ()) -> bool:
    names = os.listdir(folder) if folder.is_dir() else ()
    return any(name not in ignoring and not name.startswith(_UNFINISHED) for name in names)


def numbered(parent: Path) -> list[Path]:
    """The folders in `parent` that have a number as their name, lowest first."""
    found = parent.iterdir() if parent.is_dir() else ()
    folders = [path for path in found if path.name.isdecimal() and path.is_dir()]
    return sorted(folders, key=lambda path: int(path.name))


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _draft_of(path: Path) -> Path:
    return path.with_name(_UNFINISHED + path.name)
