"""The CSV logs."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tfrl.errors import UsageError
from tfrl.runs import atomic

EPISODES, EVALUATIONS = "episodes.csv", "evaluations.csv"
COLUMNS = {
    EPISODES: ("step", "return", "length", "wall_seconds"),
    EVALUATIONS: ("step", "mean_return", "std_return", "wall_seconds"),
}
_COUNTS = ("step", "length")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

Row = dict[str, float]


class Table:
    """Appends rows, each of which reaches the file at once."""

    def __init__(self, path: Path, info_keys: Sequence[str], keep_rows: int = 0) -> None:
        """Starts the file anew after its first `keep_rows` rows."""
        self._path, self._columns = path, (*COLUMNS[path.name], *info_keys)
        # A spreadsheet would run a name that looks like a formula.
        header = [
            f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in self._columns
        ]
        kept = read_table(path, keep_rows) if keep_rows else []
        atomic.write_file(path, _lines([header, *map(self._cells, kept)]))
        self.rows = len(kept)
        self._file = path.open("ab")

    def append(self, rows: Sequence[Mapping[str, float]]) -> None:
        self._file.write(_lines(map(self._cells, rows)))
        self._file.flush()
        self.rows += len(rows)

    def sync(self) -> None:
        atomic.sync(self._path)

    def close(self) -> None:
        self._file.close()

    def _cells(self, row: Mapping[str, float]) -> list[object]:
        values = (row.get(name, math.nan) for name in self._columns)
        return ["" if math.isnan(value) else value for value in values]


def read_table(path: Path, limit: int | None = None) -> list[Row]:
    """The rows as numbers, without a last line that is still being written."""
    if not path.exists():
        return []
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = csv.reader(io.StringIO(text[: text.rfind("\n") + 1].replace("\0", "")))
    names = [name.removeprefix("'") for name in next(lines, [])]
    rows: list[Row] = []
    for cells in filter(None, lines):
        if len(rows) == limit:
            break
        try:
            row = {name: float(cell or "nan") for name, cell in zip(names, cells, strict=True)}
            rows.append(row | {name: int(row[name]) for name in _COUNTS if name in row})
        except ValueError:
            raise UsageError(
                f"{path}, line {lines.line_num}: expected {len(names)} numbers with commas "
                "between them. Undo the edit, or remove the file."
            ) from None
    return rows


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
