"""Writes the CSV logs, and takes them back to a checkpoint without losing a user's edits."""

import csv
import dataclasses
import io
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tfrl.common.errors import UsageError
from tfrl.storage import atomic
from tfrl.storage.log_reading import COLUMNS, SavedLog, parse_log, read_bytes
from tfrl.storage.sheets import find_columns

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclasses.dataclass(frozen=True)
class _Start:
    """What a log holds when a run begins or goes on."""

    data: bytes
    rows: int = 0
    added_columns: int = 0
    reason_to_copy: str = ""  # Why the old file has something that `data` lacks.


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
        old = read_bytes(path)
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
        self.rows, self._padding = start.rows, [""] * start.added_columns
        self._file = path.open("ab")

    def append(self, rows: Sequence[Mapping[str, float]]) -> None:
        self._file.write(_lines(map(self._cells, rows)).encode())
        self._file.flush()
        self.rows += len(rows)

    def sync(self) -> None:
        atomic.sync(self._path)

    def close(self) -> None:
        self._file.close()

    def _cells(self, row: Mapping[str, float]) -> list[object]:
        values = (row.get(name, math.nan) for name in self._columns)
        return [*("" if math.isnan(value) else value for value in values), *self._padding]


def check_table(path: Path, info_keys: Sequence[str], keep_rows: int = 0) -> None:
    """Raises what `Table` would raise for this log, and changes nothing."""
    _start(path, read_bytes(path), (*COLUMNS[path.name], *info_keys), keep_rows, None)


def _start(
    path: Path, old: bytes, names: Sequence[str], keep_rows: int, last_step: int | None
) -> _Start:
    blank = _Start(_lines([_header(names)]).encode())
    try:
        log = parse_log(path, old)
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
    log: SavedLog, old: bytes, names: Sequence[str], keep_rows: int, last_step: int | None
) -> _Start:
    sheet, count = log.sheet, keep_rows
    if last_step is not None:
        before = sum(step < last_step for step in log.steps)
        count = min(max(before, keep_rows), before + log.steps.count(last_step))
    kept, dropped = log.order[:count], log.order[count:]
    places = find_columns(sheet.header, names)
    added = [
        place
        for place, name in enumerate(sheet.header)
        if place not in places.values() and (name or any(sheet.columns[place]))
    ]
    header = [*_header(names), *(_as_text(sheet.header[place]) for place in added)]
    columns = [
        _column(log, places[name], kept) if name in places else [""] * len(kept) for name in names
    ]
    columns += [_column(log, place, kept, is_added=True) for place in added]
    text = _lines(itertools.chain([header], zip(*columns, strict=True)))
    # Excel needs the mark to show a user's accents.
    data = text.encode("utf-8-sig" if added and not text.isascii() else "utf-8")

    has_notes = any(sheet.columns[place][row].strip() for place in added for row in dropped)
    has_notes |= any(column[row] is None for column in log.numerals for row in dropped)
    reason = ""
    if has_notes:
        reason = "has cells of yours in rows after the checkpoint, which are logged again"
    elif len(kept) < keep_rows and data != old:
        reason = "was edited or cut short"
    elif sheet.has_remarks or not (old + b"\n").startswith(data):
        reason = "was edited, and is back in step order and in tfrl's format"
    return _Start(data, len(kept), len(added), reason)


def _column(log: SavedLog, place: int, rows: Sequence[int], is_added: bool = False) -> list[str]:
    cells, numerals = log.sheet.columns[place], log.numerals[place]
    if is_added and None in numerals:  # Among notes, "12 345" is not to be tidied into a number.
        numerals = [x if x == cell else None for x, cell in zip(numerals, cells, strict=True)]
    return [_as_text(cells[row]) if (x := numerals[row]) is None else x for row in rows]


def _keep_copy(path: Path, data: bytes) -> Path:
    copies = (path.with_stem(f"{path.stem}-edited-{number}") for number in itertools.count(1))
    copy = next(one for one in copies if not one.exists() or read_bytes(one) == data)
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
