"""A tree of JSON values and arrays as a verified folder, with no pickle.

`state.json` holds the tree, with each array replaced by its dtype, shape and place. Small arrays
lie end to end in shared blocks, and large ones in blocks of their own; a block is a file named by
its SHA-256. Replay shares no block with anything else, so damage to it never reaches the weights.
A replay block that the previous checkpoint also has is hard-linked, so each folder is complete by
itself and unchanged replay is written once.
"""

import contextlib
import functools
import hashlib
import json
import math
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import RunError, check_format
from tfrl.config.files import FORMAT_VERSION
from tfrl.spaces import sets
from tfrl.storage import atomic, migrations

STATE_FILE = "state.json"
_BLOCK_BYTES = 2 << 20
_ARRAY, _SETS, _ONE_SET = "__array__", "__sets__", "__set__"
_BLOCK_NAME = re.compile("[0-9a-f]{64}")

# The keys that lead from the root to a part. Deeper down, the same words may be the user's names.
Place = tuple[str, ...]
_REPLAY: Place = ("agent", "replay")
_BESIDE_THE_WEIGHTS = (_REPLAY, ("envs",), ("logs",))


class CorruptCheckpoint(RunError):
    pass


class Checkpoints:
    """The numbered checkpoints of one run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[int, list[str]] = {}  # By the id of a living read-only array.

    def paths(self) -> list[Path]:
        """Oldest first."""
        return [path for path in atomic.numbered(self.folder) if _files_in_a_run(path)]

    def save(self, step: int, state: dict[str, Any], keep: int) -> None:
        earlier = [path for path in self.paths() if int(path.name) < step]
        new = self.folder / str(step)
        with atomic.replacing(new, _files_in_a_run) as draft:
            _Writer(draft, earlier[-1] if earlier else None, self._digests).write(state)
        # Any later one is a damaged checkpoint that a resume passed over.
        for path in set(self.paths()) - set([*earlier, new][-keep:]):
            atomic.remove(path, _files_in_a_run)

    def newest_whole(self) -> dict[str, Any]:
        """The newest sound checkpoint or, if none has a sound replay, the newest without it."""
        try:
            return self._newest(read)
        except CorruptCheckpoint:
            return self._newest(read_what_is_sound)

    def newest_weights(self) -> dict[str, Any]:
        return self._newest(read_weights)

    def _newest(self, reader: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        faults = []
        for path in reversed(self.paths()):
            try:
                state = reader(path)
            except CorruptCheckpoint as error:
                faults.append(str(error))
                continue
            for fault in faults:
                warnings.warn(f"{fault} Using the checkpoint before it.", stacklevel=2)
            return state
        raise CorruptCheckpoint(" ".join(faults) or f"{self.folder} holds no checkpoint.")


def own_files(path: Path) -> list[Path]:
    """The blocks that a sound `state.json` names, and that file."""
    try:
        record = _read_record(path)
    except CorruptCheckpoint:
        return []
    names = filter(_BLOCK_NAME.fullmatch, (*_block_names(record), *record["small"]["blocks"]))
    return [path / name for name in (*names, STATE_FILE)]


def write(path: Path, state: dict[str, Any]) -> None:
    atomic.refuse_unless_own(path, own_files, "a saved agent")
    with atomic.replacing(path, own_files) as draft:
        _Writer(draft, None, {}).write(state)


def read_weights(path: Path) -> dict[str, Any]:
    return read(path, skipping=_BESIDE_THE_WEIGHTS)


def read_what_is_sound(path: Path) -> dict[str, Any]:
    """Reads a checkpoint, without its replay if only that is damaged."""
    try:
        return read(path)
    except CorruptCheckpoint as error:
        state = read(path, skipping=(_REPLAY,))
        warnings.warn(f"{error} Only its replay is damaged, and is left out.", stacklevel=2)
        return state


def read(path: Path, skipping: tuple[Place, ...] = ()) -> dict[str, Any]:
    """Reads and verifies a checkpoint. Parts in `skipping` come back as None, unread."""
    record = _read_record(path)
    check_format(f"The checkpoint {path}", record["format_version"], FORMAT_VERSION)

    @functools.cache
    def shared_block(index: int) -> np.ndarray:
        size = min(_BLOCK_BYTES, record["small"]["bytes"] - index * _BLOCK_BYTES)
        block = np.empty(size, np.uint8)
        _read_blocks(path, [record["small"]["blocks"][index]], block)
        return block

    def build(node: Any, place: Place = ()) -> Any:
        if place in skipping:
            return None
        if isinstance(node, list):
            return [build(item, place) for item in node]
        if not isinstance(node, dict):
            return node
        if _SETS in node:
            return sets.from_numbers(build(node[_SETS], place))
        if _ONE_SET in node:
            return build(node[_ONE_SET], place).item()
        if _ARRAY not in node:
            return {key: build(item, (*place, key)) for key, item in node.items()}
        dtype = np.dtype(node[_ARRAY])
        if dtype.kind not in "biuf":
            raise ValueError(f"it holds an array of {dtype}")
        array = np.empty(node["shape"], dtype)
        if "blocks" in node:
            _read_blocks(path, node["blocks"], _bytes_of(array))
        elif array.size:
            index, start = divmod(node["offset"], _BLOCK_BYTES)
            data = shared_block(index)[start : start + array.nbytes]
            if missing := array.nbytes - len(data):
                data = np.concatenate([data, shared_block(index + 1)[:missing]])
            _bytes_of(array)[:] = data
        return array

    try:
        state = build(record["state"])
    except (OSError, ValueError) as error:
        raise _corrupt(path, error) from None
    return migrations.checkpoint(state, record["format_version"])


class _Writer:
    def __init__(self, folder: Path, previous: Path | None, digests: dict[int, list[str]]) -> None:
        self._folder, self._previous, self._digests = folder, previous, digests
        self._small = bytearray()

    def write(self, state: dict[str, Any]) -> None:
        self._folder.mkdir()
        record: dict[str, Any] = {"format_version": FORMAT_VERSION, "state": self._describe(state)}
        small = np.frombuffer(self._small, np.uint8)
        record["small"] = {"bytes": small.nbytes, "blocks": self._write_blocks(small, False)}
        record["sha256"] = _digest_of_record(record)
        (self._folder / STATE_FILE).write_text(json.dumps(record), encoding="utf-8")

    def _describe(self, node: Any, place: Place = ()) -> Any:
        if isinstance(node, dict):
            return {key: self._describe(item, (*place, key)) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [self._describe(item, place) for item in node]
        if isinstance(node, sets.Items):
            return {_ONE_SET: self._describe(np.array(node), place)}
        if isinstance(node, np.ndarray) and node.dtype == object:
            return {_SETS: self._describe(sets.as_numbers(node), place)}
        if not isinstance(node, np.ndarray):
            return node.item() if isinstance(node, np.generic) else node
        header = {_ARRAY: node.dtype.str, "shape": list(node.shape)}
        in_replay = place[: len(_REPLAY)] == _REPLAY
        if in_replay or node.nbytes >= _BLOCK_BYTES:
            return header | {"blocks": self._write_blocks(node, may_link=in_replay)}
        self._small += node.tobytes()
        return header | {"offset": len(self._small) - node.nbytes}

    def _write_blocks(self, array: np.ndarray, may_link: bool) -> list[str]:
        blocks = list(_blocks_of(_bytes_of(np.ascontiguousarray(array))))
        names = self._digests.get(id(array))
        if names is None:
            names = [hashlib.sha256(block.data).hexdigest() for block in blocks]
            if not array.flags.writeable:  # It cannot change, so it need not be hashed again.
                self._digests[id(array)] = names
                weakref.finalize(array, self._digests.pop, id(array))
        for name, block in zip(names, blocks, strict=True):
            if not (self._folder / name).exists() and not (may_link and self._link(name, block)):
                (self._folder / name).write_bytes(block.data)
        return names

    def _link(self, name: str, block: np.ndarray) -> bool:
        """Compares first, or one damaged block would pass into every later checkpoint."""
        with contextlib.suppress(OSError):  # A new block, or a file system without links.
            if self._previous and (self._previous / name).read_bytes() == block.tobytes():
                os.link(self._previous / name, self._folder / name)
                return True
        return False


def _files_in_a_run(path: Path) -> list[Path]:
    """As `own_files`, but a block that has its own name also proves a damaged checkpoint ours."""
    if files := own_files(path):
        return files
    named = [file for file in path.glob("*") if _BLOCK_NAME.fullmatch(file.name) and file.is_file()]
    blocks = [file for file in named if hashlib.sha256(file.read_bytes()).hexdigest() == file.name]
    return [*blocks, path / STATE_FILE] if blocks else []


def _block_names(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and _ARRAY in node:
        yield from node.get("blocks", ())
    elif isinstance(node, dict | list):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _block_names(item)


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads((path / STATE_FILE).read_bytes())
        if record["sha256"] != _digest_of_record(record):
            raise ValueError(f"{STATE_FILE} does not match its checksum")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _corrupt(path, error) from None
    return record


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
