"""Numbers as spreadsheets spell them, with a decimal comma or marks between thousands."""

import contextlib
import re
from collections.abc import Mapping

from tfrl.storage.sheets import Sheet

COUNTS = ("step", "length")
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_THOUSANDS = {".": "," + _SPACERS, ",": "." + _SPACERS}  # By decimal mark.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{others}])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, others in _THOUSANDS.items()
}

Numerals = list[str | None]  # What `float` reads, "" for an empty cell, and None for text.


def read_numerals(sheet: Sheet, own: Mapping[str, int]) -> list[Numerals]:
    """Every column, by the decimal mark with which the `own` columns hold numbers only."""
    readings, failures = [], []
    for mark in _THOUSANDS:
        columns = {}
        for order, (name, place) in enumerate(own.items()):
            columns[place] = numerals_of(sheet.columns[place], mark)
            if (row := _first_wrong(name, columns[place])) is not None:
                failures.append((order, row, name))
                break
        else:
            reading = [columns.get(i) or numerals_of(x, mark) for i, x in enumerate(sheet.columns)]
            if sheet.delimiter == "," and all(columns[i] == sheet.columns[i] for i in columns):
                return reading
            readings.append(reading)
    if not readings:
        _, row, name = max(failures)  # The mark that got furthest is the one in use.
        kind = "whole number" if name in COUNTS else "number like those in the other rows"
        cell = sheet.columns[own[name]][row]
        raise sheet.error(row, f"{name} is {cell[:40]!r}, not a {kind}. Correct or remove the row")
    readings.sort(key=_texts)
    if len(readings) == 2 and _texts(readings[0]) == _texts(readings[1]):
        for cells, one, other in zip(sheet.columns, *readings, strict=True):
            for row, cell in enumerate(cells):
                if one[row] != other[row]:
                    raise sheet.error(
                        row,
                        f"the mark in {cell!r} could be for decimals or for thousands. Save the "
                        "file with commas between cells, decimal points and no thousands marks",
                    )
    return readings[0]


def _texts(reading: list[Numerals]) -> int:
    return sum(column.count(None) for column in reading)


def _first_wrong(name: str, column: Numerals) -> int | None:
    if name not in COUNTS:
        return column.index(None) if None in column else None
    for row, numeral in enumerate(column):
        if not (float(numeral).is_integer() if numeral else numeral == "" and name != "step"):
            return row
    return None


def numerals_of(cells: list[str], mark: str) -> Numerals:
    numerals: Numerals = []
    for cell in cells:
        try:
            plain = cell if mark == "." else cell.replace(".", "?").replace(",", ".")
            float(plain or 0)
            numerals.append(plain)
        except ValueError:
            numerals.append(_decorated(cell, mark))
    return numerals


def _decorated(cell: str, mark: str) -> str | None:
    cell = cell.strip().removeprefix("'").replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    if _THOUSANDS[mark][0] not in cell:
        with contextlib.suppress(ValueError):
            float((cell := cell.replace(",", ".")) or 0)
            return cell
    return None
