"""The only place where tfrl removes or replaces a file.

The caller says which files at a path are tfrl's own, with a function that reads what tfrl recorded
there. No other file is ever moved, changed or removed.
"""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfrl.common.errors import UsageError

# Gives the files at a path that tfrl wrote, in the order in which to remove them.
OwnFiles = Callable[[Path], Sequence[Path]]

_DRAFT = ".tfrl-draft-"
_READY = "ready"


@contextlib.contextmanager
def replacing(path: Path, own_files: OwnFiles) -> Iterator[Path]:
    """Yields a hidden path at which to write a file or a folder, or nothing for a removal.

    What was written then takes the place of tfrl's own files at `path`. One rename commits it: an
    interruption before that leaves the old version, and after it `finish` completes the new one.
    """
    draft = path.with_name(_DRAFT + path.name)
    _clear(draft)
    draft.mkdir(parents=True)
    stale: list[Path] = []

    def complete() -> None:
        if stale and (draft / _READY).exists():
            finish(path)
            for file in stale:
                if not file.is_dir():
                    file.unlink(missing_ok=True)
                remove_empty_folders(file if file.is_dir() else file.parent, up_to=path)
        _clear(draft)

    try:
        written = draft / "written" / path.name
        written.parent.mkdir()
        yield written
        old = own_files(path)
        new = {path / entry.relative_to(written): entry for entry in _tree(written)}
        for target, entry in new.items():
            _refuse_to_overwrite(target, entry, old)
            sync(entry)
        stale += [file for file in old if file not in new]
        written.parent.rename(draft / _READY)
    finally:
        try:
            complete()
        except KeyboardInterrupt:
            complete()
            raise


def remove(path: Path, own_files: OwnFiles) -> None:
    with replacing(path, own_files):
        pass


def write_file(path: Path, data: bytes, own_files: OwnFiles = lambda path: [path]) -> None:
    """Without `own_files`, the caller has made sure that the path is tfrl's to write."""
    with replacing(path, own_files) as draft:
        draft.write_bytes(data)


def file_if(is_ours: Callable[[bytes], bool]) -> OwnFiles:
    """For a single file that is known by its content."""
    return lambda path: [path] if path.is_file() and is_ours(path.read_bytes()) else []


def refuse_unless_own(path: Path, own_files: OwnFiles, kind: str) -> None:
    """Checks a path that the user chose: it must be new, empty, or hold an earlier `kind`."""
    finish(path)
    is_taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if is_taken and not own_files(path):
        fix = "Choose a new folder" if path.is_dir() else "Choose another name"
        raise UsageError(f"{path} exists and is not {kind}. {fix}.")


def finish(path: Path) -> None:
    """Completes a replacement of `path` that was committed, if its process was killed."""
    ready = path.with_name(_DRAFT + path.name) / _READY / path.name if path.name else None
    if ready and ready.exists():
        with contextlib.suppress(FileNotFoundError):  # Its writer is alive, and was quicker.
            _move(ready, path)
        sync(path.parent)


def clear_drafts(parent: Path) -> None:
    """Completes or drops what a killed process left in a folder that this one has claimed."""
    for path in list(parent.iterdir()) if parent.is_dir() else ():
        if path.name.startswith(_DRAFT) and path.is_dir():
            _clear(path)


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


def _tree(root: Path) -> list[Path]:
    return [root, *sorted(root.rglob("*"))] if root.exists() else []


def _refuse_to_overwrite(target: Path, entry: Path, own: Sequence[Path]) -> None:
    if not os.path.lexists(target) or target in own:
        return
    if entry.is_dir() and target.is_dir():
        return
    if not (entry.is_file() and target.is_file() and filecmp.cmp(entry, target, shallow=False)):
        raise UsageError(f"{target} is in the way, and tfrl did not write it. Move it elsewhere.")


def _move(source: Path, target: Path) -> None:
    """Merges folders in name order, so a checkpoint's `state.json` follows its blocks."""
    if source.is_dir() and target.is_dir():
        for entry in sorted(source.iterdir()):
            _move(entry, target / entry.name)
        sync(target)
    else:
        source.replace(target)


def remove_empty_folders(folder: Path, up_to: Path) -> None:
    with contextlib.suppress(OSError):  # It is not empty.
        while folder.is_relative_to(up_to):
            folder.rmdir()
            folder = folder.parent


def _clear(draft: Path) -> None:
    finish(draft.with_name(draft.name.removeprefix(_DRAFT)))
    shutil.rmtree(draft, ignore_errors=True)
