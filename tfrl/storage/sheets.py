"""Finds the header and the cells of a CSV log, however a spreadsheet has saved it."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from tfrl.common.errors import UsageError

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 50


@dataclasses.dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header_line: int
    header: list[str]
    columns: list[list[str]]
    lines: list[int]  # Where each row ends in the file.
    has_remarks: bool  # Whether text stands above the header or between the rows.
    may_be_cut: bool  # Whether a write may have stopped inside the last row's last cell.

    def error(self, row: int, cause: str) -> UsageError:
        return line_error(self.path, self.lines[row], cause)


def line_error(path: Path, line: int, cause: str) -> UsageError:
    return UsageError(
        f"{path}, line {line}: {cause}, or move the file away to go on without its rows."
    )


def find_columns(header: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The place of each name that the header has. An exact spelling wins over a loose one."""
    places: dict[str, int] = {}
    for spelling in (lambda name: name.removeprefix("'"), loose_name):
        for name, (place, cell) in itertools.product(names, enumerate(header)):
            is_free = name not in places and place not in places.values()
            if is_free and spelling(cell) == spelling(name):
                places[name] = place
    return {name: places[name] for name in names if name in places}


def loose_name(name: str) -> str:
    return re.sub(r"[-\s]+", "_", name.strip().strip("'\"").lower())


def read_sheet(path: Path, text: str, needed: Sequence[str]) -> Sheet:
    """The rows under the header that has the `needed` names."""
    file = io.StringIO(text, newline=None)
    delimiter, titles = _find_header(path, file, needed)
    has_remarks = bool("".join(itertools.islice(file, titles)).strip())
    reader = csv.reader(file, delimiter=delimiter, strict=True)
    # Only a file in tfrl's own format can have been caught in the middle of a write.
    open_line = text.count("\n") + 1 if delimiter == "," and "\r" not in text else None
    cells: list[str] = []
    lines: list[int] = []
    try:
        header = next(reader)
        places = list(find_columns(header, needed).values())
        width = narrowest = len(header)
        for row in reader:
            line, found = titles + reader.line_num, len(row)
            if found != width:
                if found < narrowest and line == open_line:
                    break
                if "".join(row[width:]).strip() or (len(row) > 1 and found <= max(places)):
                    cause = f"{found} cells are under {width} names. Give each name one cell"
                    raise line_error(path, line, cause)
                narrowest = min(narrowest, found) if found > max(places) else narrowest
                row = (row + [""] * width)[:width]
            if row[places[0]].strip() or any(row[place].strip() for place in places):
                cells += row
                lines.append(line)
            elif "".join(row).strip():
                has_remarks = True
    except csv.Error as error:
        line = (lines[-1] if lines else titles + 1) + 1
        raise line_error(path, line, f"{error}. Check the quotes from here on") from None
    columns = [cells[place::width] for place in range(width)]
    may_be_cut = lines[-1:] == [open_line]
    return Sheet(path, delimiter, titles + 1, header, columns, lines, has_remarks, may_be_cut)


def _find_header(path: Path, file: io.StringIO, needed: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header."""
    candidates = []
    for titles, line in enumerate(itertools.islice(file, MOST_TITLE_ROWS)):
        for delimiter in DELIMITERS:
            names = {loose_name(cell) for cell in line.split(delimiter)}
            candidates.append(([name for name in needed if name not in names], delimiter, titles))
    file.seek(0)
    missing, delimiter, titles = min(candidates, key=lambda candidate: len(candidate[0]))
    if missing:
        raise line_error(
            path,
            titles + 1,
            f"the header has no column {', '.join(missing)}. Restore the names, with commas "
            "between them",
        )
    return delimiter, titles
