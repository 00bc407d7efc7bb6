"""Reads a CSV log into rows of numbers, in the order of their steps."""

import dataclasses
import math
import re
import warnings
from pathlib import Path

from tfrl.common.errors import UsageError
from tfrl.config.text import decode
from tfrl.storage.numerals import COUNTS, Numerals, read_numerals
from tfrl.storage.sheets import Sheet, find_columns, line_error, read_sheet

EPISODES, EVALUATIONS = "episodes.csv", "evaluations.csv"
COLUMNS = {
    EPISODES: ("step", "return", "length", "wall_seconds"),
    EVALUATIONS: ("step", "mean_return", "std_return", "wall_seconds"),
}
_DISPENSABLE = ("length", "std_return")
_BEGUN_NUMBER = re.compile(r"-|-?\d+\.|-?[\d.]+e[-+]?")

Row = dict[str, float]


@dataclasses.dataclass(frozen=True)
class SavedLog:
    sheet: Sheet
    numerals: list[Numerals]  # One for each of the sheet's columns.
    steps: list[float]
    order: list[int]  # The sheet's rows, as they were logged.


def read_table(path: Path, limit: int | None = None) -> list[Row]:
    """The first `limit` rows, or all, without a last line that is still being written."""
    data = read_bytes(path)
    log = parse_log(path, data)
    if log is None:
        if path.exists():
            warnings.warn(f"{path} has been emptied. Restore it to get its rows.", stacklevel=2)
        elif path.name == EPISODES and path.with_name(EVALUATIONS).exists():
            warnings.warn(f"{path} has been removed. Restore it to get its rows.", stacklevel=2)
        return []
    order, header = log.order[:limit], log.sheet.header
    places = find_columns(header, COLUMNS[path.name])
    columns: dict[str, list[float]] = {}
    for name in COLUMNS[path.name]:
        if name not in places:
            warnings.warn(f"{path} has lost its column {name}, which reads as NaN.", stacklevel=2)
        columns[name] = [math.nan] * len(order)
    for place, numerals in enumerate(log.numerals):
        name = header[place].strip().removeprefix("'")
        is_text = None in numerals and not any(numerals)
        if name and not is_text and place not in places.values():
            places.setdefault(name, place)
    for name, place in places.items():
        values = _floats(log.numerals[place])
        if name in COUNTS:
            values = [int(value) if value.is_integer() else value for value in values]
        columns[name] = [values[row] for row in order]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def parse_log(path: Path, data: bytes) -> SavedLog | None:
    """Returns None for a log that has no header and no rows."""
    text = decode(data, path)
    if not text.strip(',;" \t\r\n'):
        return None
    names = COLUMNS[path.name]
    sheet = read_sheet(path, text, [name for name in names if name not in _DISPENSABLE])
    places = find_columns(sheet.header, names)
    for name in places:
        if sheet.header.count(sheet.header[places[name]]) > 1:
            raise line_error(path, sheet.header_line, f"two columns are named {name}. Rename one")
    if sheet.may_be_cut and _is_cut(sheet):
        sheet.lines.pop()
        for column in sheet.columns:
            column.pop()
    numerals = read_numerals(sheet, places)
    steps, seconds = (_floats(numerals[places[name]]) for name in ("step", "wall_seconds"))
    moments = list(zip(steps, seconds, strict=True))
    return SavedLog(sheet, numerals, steps, sorted(range(len(steps)), key=moments.__getitem__))


def _is_cut(sheet: Sheet) -> bool:
    """Whether the last row, which has every cell but no newline, stops inside its last number."""
    step, seconds = find_columns(sheet.header, ("step", "wall_seconds")).values()
    previous, last = ["0", *sheet.columns[-1]][-2:]
    try:
        earlier, steps = float(previous), [float(cell) for cell in sheet.columns[step][-2:]]
    except ValueError:
        return False
    if _BEGUN_NUMBER.fullmatch(last):
        return True
    if seconds != len(sheet.header) - 1:
        return False
    return not last or (last.isdecimal() and int(last) < earlier and steps[0] < steps[-1])


def _floats(numerals: Numerals) -> list[float]:
    return [float(numeral) if numeral else math.nan for numeral in numerals]
