"""Writes and reads a run's CSV logs, and rewinds them without losing a user's edits."""

import contextlib
import csv
import dataclasses
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.config.text import decode
from tfrl.spaces.columns import loose_name
from tfrl.storage import atomic

EPISODES, EVALUATIONS = "episodes.csv", "evaluations.csv"
COLUMNS = {
    EPISODES: ("step", "return", "length", "wall_seconds"),
    EVALUATIONS: ("step", "mean_return", "std_return", "wall_seconds"),
}
_COUNTS, _DISPENSABLE = ("step", "length"), ("length", "std_return")
_BEGUN_NUMBER = re.compile(r"-|-?\d+\.|-?[\d.]+e[-+]?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Row = dict[str, float]


class _Saved(NamedTuple):
    """A log's columns, with the rows in the order in which they were logged."""

    header: list[str]
    cells: list[np.ndarray]
    numerals: list[np.ndarray]  # What `float` reads, "" for an empty cell, and None for text.
    steps: np.ndarray
    has_remarks: bool  # Whether text stands between the rows.


@dataclasses.dataclass(frozen=True)
class _Start:
    """What a log holds when a run begins or goes on."""

    data: bytes
    rows: int = 0
    added_columns: int = 0
    reason_to_copy: str = ""  # Why the old file has something that `data` lacks.


def read_table(path: Path) -> list[Row]:
    """The rows, without a last line that is still being written."""
    if (log := _parse(path, _read_bytes(path))) is None:
        if path.exists():
            warnings.warn(f"{path} has been emptied. Restore it to get its rows.", stacklevel=2)
        elif path.name == EPISODES and path.with_name(EVALUATIONS).exists():
            warnings.warn(f"{path} has been removed. Restore it to get its rows.", stacklevel=2)
        return []
    places = _find_columns(log.header, COLUMNS[path.name])
    for name in (name for name in COLUMNS[path.name] if name not in places):
        warnings.warn(f"{path} has lost its column {name}, which reads as NaN.", stacklevel=2)
    for place, (name, numerals) in enumerate(zip(log.header, log.numerals, strict=True)):
        if name and place not in places.values() and (any(numerals) or None not in numerals):
            places.setdefault(name.removeprefix("'"), place)
    columns = dict.fromkeys(COLUMNS[path.name], [math.nan] * len(log.steps))
    for name, place in places.items():
        columns[name] = [float(numeral or "nan") for numeral in log.numerals[place]]
        if name in _COUNTS:
            columns[name] = [int(x) if x.is_integer() else x for x in columns[name]]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class Table:
    """Appends rows, each of which reaches the file at once."""

    def __init__(
        self,
        path: Path,
        info_keys: Sequence[str],
        keep_rows: int = 0,
        last_step: int | None = None,
    ) -> None:
        """Goes back to a checkpoint that counted `keep_rows` rows at `last_step`.

        Only the step can tell which rows to keep once a user has deleted or inserted some.
        """
        self._path, self._columns = path, (*COLUMNS[path.name], *info_keys)
        old = _read_bytes(path)
        start = _start(path, old, self._columns, keep_rows, last_step)
        if start.reason_to_copy:
            copy = _keep_copy(path, old)
            warnings.warn(
                f"{path} {start.reason_to_copy}. The file as it was is kept as {copy.name}.",
                stacklevel=1,
            )
        if start.rows < keep_rows:
            warnings.warn(
                f"{path} has {start.rows} of the {keep_rows} rows logged up to the checkpoint: "
                "rows were deleted, or the file was emptied or removed. Training is not affected, "
                "but reports will lack those rows.",
                stacklevel=1,
            )
        atomic.write_file(path, start.data)
        self.rows = start.rows
        self._line = ",".join(["{}"] * len(self._columns) + [""] * start.added_columns) + "\n"
        self._file = path.open("ab")

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        count = len(columns["step"])
        cells = [columns[x].tolist() if x in columns else [""] * count for x in self._columns]
        lines = map(self._line.format, *cells)  # Numbers need no quoting, and only NaN has "nan".
        self._file.write("".join(lines).replace("nan", "").encode())
        self._file.flush()
        self.rows += count

    def sync(self) -> None:
        atomic.sync(self._path)

    def close(self) -> None:
        self._file.close()


def check_table(path: Path, info_keys: Sequence[str], keep_rows: int = 0) -> None:
    """Raises what `Table` would raise for this log, and changes nothing."""
    _start(path, _read_bytes(path), (*COLUMNS[path.name], *info_keys), keep_rows, None)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _parse(path: Path, data: bytes) -> _Saved | None:
    """Returns None for a log that has no header and no rows."""
    text = decode(data, path)[0]
    try:
        return _checked(path, _without_a_cut_line(text)) if text.strip(',;" \t\r\n') else None
    except UsageError as error:
        cause = str(error).removesuffix(".")
        raise UsageError(f"{cause}, or move the file away to go on without its rows.") from None


def _checked(path: Path, text: str) -> _Saved:
    from tfrl.storage import tables

    names = COLUMNS[path.name]
    table = tables.open_csv(path, names.__contains__, text)
    own, every = _find_columns(table.header, names), range(len(table.header))
    for name in names:
        if name not in own and name not in _DISPENSABLE:
            raise UsageError(f"{path}: the header has no column {name}. Restore the name.")
        if name in own and table.header.count(table.header[own[name]]) > 1:
            raise UsageError(f"{path}: two columns are named {name}. Rename one.")
    table.load(own.values(), every)
    is_row = ~np.all([table.is_empty(place) for place in own.values()], axis=0)
    has_remarks = any(not table.is_empty(place)[~is_row].all() for place in every)
    table.keep(is_row)
    # A row that lacks a cell ends in an empty one.
    for place in (own["step"], own["wall_seconds"]):
        table.refuse(place, table.is_empty(place), "the cell is empty. Give each name one cell")
    texts = [table.text(place) for place in every]
    numerals = [np.array([*table.numerals(x), ""], object)[codes] for x, codes in texts]
    for name, place in own.items():
        is_wrong = np.equal(numerals[place], None)  # type: ignore[call-overload]
        is_wrong |= name in _COUNTS and _floats(numerals[place]) % 1 > 0
        kind = "whole number" if name in _COUNTS else "number like those in the other rows"
        table.refuse(place, is_wrong, f"{{}} is not a {kind}. Correct or remove the row")
    steps, seconds = (_floats(numerals[own[name]]) for name in ("step", "wall_seconds"))
    order = np.lexsort((seconds, steps))
    cells = [np.array([*x, ""], object)[codes[order]] for x, codes in texts]
    return _Saved(table.header, cells, [x[order] for x in numerals], steps[order], has_remarks)


def _floats(numerals: np.ndarray) -> np.ndarray:
    return np.array([float(numeral or "nan") for numeral in numerals])


def _without_a_cut_line(text: str) -> str:
    """A write may have stopped inside the last line, if the file is still in tfrl's format."""
    whole, _, last = text.rpartition("\n")
    if not last or not whole.startswith("step,") or "\r" in text:
        return text
    above, cells = (next(csv.reader([line]), []) for line in (whole.rpartition("\n")[2], last))
    is_cut = len(cells) < len(above)
    with contextlib.suppress(ValueError, IndexError):  # A note in the last column tells nothing.
        before, is_later = float(above[-1]), float(cells[0]) > float(above[0])
        is_cut |= bool(_BEGUN_NUMBER.fullmatch(cells[-1]))
        if len(cells) == len(COLUMNS[EPISODES]):  # The seconds come last, and never fall.
            is_cut |= not cells[-1] or (is_later and int(cells[-1]) < before)
    return whole + "\n" if is_cut else text


def _find_columns(header: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The place of each name that the header has. An exact spelling wins over a loose one."""
    places: dict[str, int] = {}
    for spelling in (lambda name: name.strip().removeprefix("'"), loose_name):
        for name, (place, cell) in itertools.product(names, enumerate(header)):
            is_free = name not in places and place not in places.values()
            if is_free and spelling(cell) == spelling(name):
                places[name] = place
    return {name: places[name] for name in names if name in places}


def _start(
    path: Path, old: bytes, names: Sequence[str], keep_rows: int, last_step: int | None
) -> _Start:
    blank = _Start(_lines([_header(names)]).encode())
    try:
        log = _parse(path, old)
    except UsageError:
        # Damage after the checkpoint's rows does no harm if those are as they were written.
        head = b"".join(itertools.islice(io.BytesIO(old), keep_rows + 1))
        if keep_rows and head == old:
            raise
        try:
            start = _start(path, head, names, keep_rows, last_step) if keep_rows else blank
        except UsageError:
            start = blank
        if keep_rows and (start.rows, start.data) != (keep_rows, head):
            raise
        return dataclasses.replace(start, reason_to_copy="has lines that cannot be read")
    return _rewound(log, old, names, keep_rows, last_step) if log else blank


def _rewound(
    log: _Saved, old: bytes, names: Sequence[str], keep_rows: int, last_step: int | None
) -> _Start:
    kept = min(keep_rows, len(log.steps))
    if last_step is not None:
        kept = int(np.clip(kept, (log.steps < last_step).sum(), (log.steps <= last_step).sum()))
    places = _find_columns(log.header, names)
    added = [
        place
        for place, name in enumerate(log.header)
        if place not in places.values() and (name or any(log.cells[place]))
    ]
    header = [*_header(names), *(_as_text(log.header[place]) for place in added)]
    columns = [_column(log, places[x])[:kept] if x in places else [""] * kept for x in names]
    columns += [_column(log, place, is_added=True)[:kept] for place in added]
    text = _lines(itertools.chain([header], zip(*columns, strict=True)))
    # Excel needs the mark to show a user's accents.
    data = text.encode("utf-8-sig" if added and not text.isascii() else "utf-8")

    has_notes = any(any(log.cells[place][kept:]) for place in added)
    reason = ""
    if len(places) < len(names):  # To gain a column is no edit.
        present = [name for name in names if name in places]
        reason = _rewound(log, old, present, keep_rows, last_step).reason_to_copy
    elif has_notes or any(None in numerals[kept:] for numerals in log.numerals):
        reason = "has cells of yours in rows after the checkpoint, which are logged again"
    elif kept < keep_rows and data != old:
        reason = "was edited or cut short"
    elif log.has_remarks or not (old + b"\n").startswith(data):
        reason = "was edited, and is back in step order and in tfrl's format"
    return _Start(data, kept, len(added), reason)


def _column(log: _Saved, place: int, is_added: bool = False) -> list[str]:
    cells, numerals = log.cells[place], log.numerals[place]
    if is_added and None in numerals:  # Among notes, "12 345" is not to be tidied into a number.
        numerals = np.where(numerals == cells, numerals, None)  # type: ignore[call-overload]
    return [_as_text(cell) if x is None else x for cell, x in zip(cells, numerals, strict=True)]


def _keep_copy(path: Path, data: bytes) -> Path:
    copies = (path.with_stem(f"{path.stem}-edited-{number}") for number in itertools.count(1))
    copy = next(one for one in copies if not one.exists() or _read_bytes(one) == data)
    atomic.write_file(copy, data)
    return copy


def _header(names: Sequence[str]) -> list[str]:
    return [f"'{name}" if name.startswith("'") else _as_text(name) for name in names]


def _as_text(cell: str) -> str:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
