"""A tree of JSON values and arrays as a verified folder, with no pickle.

`state.json` holds the tree, with each array replaced by its dtype, shape and place. Small arrays
lie end to end in one file and large ones in blocks; every file is named by its SHA-256. A block
that the previous checkpoint also has is hard-linked, so each folder is complete by itself and
unchanged replay is written once.
"""

import contextlib
import hashlib
import json
import math
import os
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import RunError, check_format
from tfrl.runs import atomic

FORMAT_VERSION = 1
STATE_FILE = "state.json"
_BLOCK_BYTES = 2 << 20
_ARRAY = "__array__"


class CorruptCheckpoint(RunError):
    pass


class Checkpoints:
    """The numbered checkpoints of one run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[int, list[str]] = {}  # By the id of a living read-only array.

    def save(self, step: int, state: dict[str, Any], keep: int) -> None:
        earlier = atomic.numbered(self.folder)
        with atomic.new_folder(self.folder / str(step)) as draft:
            _Writer(draft, earlier[-1] if earlier else None, self._digests).write(state)
        for old in atomic.numbered(self.folder)[:-keep]:
            atomic.remove(old)

    def load_newest(self, skipping: tuple[str, ...] = ()) -> tuple[Path, dict[str, Any]] | None:
        """The newest sound checkpoint, or None if there is none at all."""
        candidates = atomic.numbered(self.folder)
        for path in reversed(candidates):
            try:
                return path, read(path, skipping)
            except CorruptCheckpoint as error:
                if path == candidates[0]:
                    raise CorruptCheckpoint(
                        f"{error} No sound checkpoint is left. Restore {self.folder} from a "
                        "backup, or remove it to start the run again."
                    ) from None
                warnings.warn(f"{error} Using the checkpoint before it.", stacklevel=2)
        return None

    def discard_after(self, sound: Path) -> None:
        """Removes the corrupt ones, so that pruning and linking never count on them."""
        for path in atomic.numbered(self.folder):
            if int(path.name) > int(sound.name):
                atomic.remove(path)


def write(path: Path, state: dict[str, Any]) -> None:
    with atomic.new_folder(path) as draft:
        _Writer(draft, None, {}).write(state)


def read(path: Path, skipping: tuple[str, ...] = ()) -> dict[str, Any]:
    """Reads and verifies a checkpoint. Keys in `skipping` come back as None, unread."""
    try:
        record = json.loads((path / STATE_FILE).read_bytes())
        if record["sha256"] != _digest_of_record(record):
            raise ValueError(f"{STATE_FILE} does not match its checksum")
        small = np.empty(record["small"]["bytes"], np.uint8)
        _read_blocks(path, record["small"]["blocks"], small)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _corrupt(path, error) from None
    check_format(f"The checkpoint {path}", record["format_version"], FORMAT_VERSION)

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return [build(item) for item in node]
        if not isinstance(node, dict):
            return node
        if _ARRAY not in node:
            return {key: None if key in skipping else build(item) for key, item in node.items()}
        dtype = np.dtype(node[_ARRAY])
        if dtype.kind not in "biuf":
            raise ValueError(f"it holds an array of {dtype}")
        array = np.empty(node["shape"], dtype)
        if "blocks" in node:
            _read_blocks(path, node["blocks"], _bytes_of(array))
        else:
            _bytes_of(array)[:] = small[node["offset"] : node["offset"] + array.nbytes]
        return array

    try:
        return build(record["state"])
    except (OSError, ValueError) as error:
        raise _corrupt(path, error) from None


class _Writer:
    def __init__(self, folder: Path, previous: Path | None, digests: dict[int, list[str]]) -> None:
        self._folder, self._previous, self._digests = folder, previous, digests
        self._small = bytearray()

    def write(self, state: dict[str, Any]) -> None:
        record: dict[str, Any] = {"format_version": FORMAT_VERSION, "state": self._describe(state)}
        small = np.frombuffer(self._small, np.uint8)
        record["small"] = {"bytes": small.nbytes, "blocks": self._write_blocks(small)}
        record["sha256"] = _digest_of_record(record)
        (self._folder / STATE_FILE).write_text(json.dumps(record), encoding="utf-8")

    def _describe(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self._describe(item) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [self._describe(item) for item in node]
        if not isinstance(node, np.ndarray):
            return node.item() if isinstance(node, np.generic) else node
        header = {_ARRAY: node.dtype.str, "shape": list(node.shape)}
        if node.nbytes >= _BLOCK_BYTES:
            return header | {"blocks": self._write_blocks(node)}
        self._small += node.tobytes()
        return header | {"offset": len(self._small) - node.nbytes}

    def _write_blocks(self, array: np.ndarray) -> list[str]:
        blocks = list(_blocks_of(_bytes_of(np.ascontiguousarray(array))))
        names = self._digests.get(id(array))
        if names is None:
            names = [hashlib.sha256(block.data).hexdigest() for block in blocks]
            if not array.flags.writeable:  # It cannot change, so it need not be hashed again.
                self._digests[id(array)] = names
                weakref.finalize(array, self._digests.pop, id(array))
        for name, block in zip(names, blocks, strict=True):
            if not (self._folder / name).exists() and not self._link(name):
                (self._folder / name).write_bytes(block.data)
        return names

    def _link(self, name: str) -> bool:
        with contextlib.suppress(OSError):  # A new block, or a file system without links.
            if self._previous:
                os.link(self._previous / name, self._folder / name)
                return True
        return False


def _read_blocks(folder: Path, names: list[str], into: np.ndarray) -> None:
    for name, block in zip(names, _blocks_of(into), strict=True):
        with (folder / Path(name).name).open("rb") as file:
            count = file.readinto(block.data)
        if count != block.nbytes or hashlib.sha256(block.data).hexdigest() != name:
            raise ValueError(f"the block {name[:12]} does not match its checksum")


def _blocks_of(data: np.ndarray) -> Iterator[np.ndarray]:
    for index in range(math.ceil(len(data) / _BLOCK_BYTES)):
        yield data[index * _BLOCK_BYTES : (index + 1) * _BLOCK_BYTES]


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _digest_of_record(record: dict[str, Any]) -> str:
    content = {key: value for key, value in dict(record).items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _corrupt(path: Path, error: Exception) -> CorruptCheckpoint:
    return CorruptCheckpoint(f"The checkpoint {path} is corrupt: {error}.")
