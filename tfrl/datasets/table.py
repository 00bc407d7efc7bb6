"""Reads columns of numbers from a large CSV file, as people save it, a part at a time."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError, import_extra
from tfrl.config import text
from tfrl.storage.numerals import numerals_of
from tfrl.storage.sheets import DELIMITERS, MOST_TITLE_ROWS, loose_name

MOST_BYTES = 4 << 30
_SAMPLE_BYTES = 1 << 20
_CELLS_AT_ONCE = 400_000
_SAMPLE_ROWS = 2_000
_TRUTH = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), "1")
_TRUTH |= dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso"), "0")


class Table:
    """Rows are numbered as a spreadsheet numbers them."""

    def __init__(self, path: Path, is_wanted: Callable[[str], bool]) -> None:
        """The header is the row with the most names for which `is_wanted` holds."""
        self.path = path
        self._pandas = import_extra("pandas", "Reading a dataset", "datasets")
        if (size := path.stat().st_size) > MOST_BYTES:
            raise UsageError(
                f"{path} has {size / 2**30:.1f} GiB, over the limit of {MOST_BYTES >> 30}. Keep "
                "its newest episodes, or only the columns that you use."
            )
        with path.open("rb") as file:
            head = file.read(_SAMPLE_BYTES)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
            raise UsageError(f"{path} is a workbook, an archive or Parquet. Save it as a CSV file.")
        if is_cut := size > len(head):  # The cut may have split a letter of UTF-8.
            head = head.rstrip(bytes(range(128, 256)))
        sample, self._encoding = text.decode_and_name(head, path)
        readings = [(_rows(sample, one)[: -1 if is_cut else None], one) for one in DELIMITERS]
        candidates = [
            (sum(is_wanted(loose_name(cell)) for cell in row), len(row), -place, rows, delimiter)
            for rows, delimiter in readings
            for place, row in enumerate(rows[:MOST_TITLE_ROWS])
        ]
        if not candidates:
            raise UsageError(f"{path} is empty.")
        _, _, above, rows, self._delimiter = max(candidates, key=lambda one: one[:3])
        self._header_row = 1 - above
        self.header = [name.strip() for name in rows[-above]]
        self._sample = rows[self._header_row :]

    def most_rows(self) -> int:
        """From the line ends."""
        ends = np.zeros(2, np.int64)
        with self.path.open("rb") as file:
            while block := file.read(_SAMPLE_BYTES):
                ends += block.count(b"\n"), block.count(b"\r")
        return int(ends.max()) + 1

    def error(self, row: int, column: int, cause: str) -> UsageError:
        return UsageError(f"{self.path}, row {row}, column '{self.header[column]}': {cause}.")

    def parts(
        self, numbers: Sequence[int], labels: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, dict[int, Any]]]:
        """Row numbers, and by place each column's floats or, for `labels`, its texts.

        An empty cell is NaN. Rows that are empty in all these columns are left out.
        """
        mark, width = self._decimal_mark(numbers), len(self.header)
        for frame in self._frames(mark, labels):
            rows = frame.index.to_numpy() + self._header_row + 1
            if (beyond := frame[width].notna().to_numpy()).any():
                raise self._too_wide(rows[beyond.argmax()])
            columns = {place: self._numbers(frame[place], mark, rows, place) for place in numbers}
            columns |= {place: self._labels(frame[place]) for place in labels}
            is_empty: Any = np.all(
                [self._pandas.isna(values) for values in columns.values()], axis=0
            )
            yield rows[~is_empty], {place: values[~is_empty] for place, values in columns.items()}

    def _frames(self, mark: str | None, labels: Sequence[int]) -> Iterator[Any]:
        """Each has one column more than the header, to catch a row that is too wide."""
        pandas, width = self._pandas, len(self.header) + 1
        try:
            with (
                warnings.catch_warnings(action="error", category=pandas.errors.ParserWarning),
                pandas.read_csv(
                    self.path,
                    sep=self._delimiter,
                    decimal=mark or ("," if self._delimiter == ";" else "."),
                    encoding=self._encoding,
                    encoding_errors="backslashreplace",
                    header=None,
                    names=range(width),
                    index_col=False,
                    skiprows=self._header_row,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    na_values=[""],
                    dtype=dict.fromkeys(labels, object),
                    low_memory=False,
                    chunksize=max(1, _CELLS_AT_ONCE // width),
                ) as frames,
            ):
                yield from frames
        except pandas.errors.ParserWarning:
            raise self._too_wide(self._header_row + 1) from None
        except pandas.errors.ParserError as error:
            if line := re.search(r"Expected \d+ fields in line (\d+)", str(error)):
                raise self._too_wide(int(line[1])) from None
            raise UsageError(f"{self.path}: {str(error).strip()}. Check its quotes.") from None

    def _too_wide(self, row: int) -> UsageError:
        return UsageError(
            f"{self.path}, row {row}: there are more cells than the {len(self.header)} names in "
            f"the header. Put quotes around a cell that holds '{self._delimiter}'."
        )

    def _decimal_mark(self, numbers: Sequence[int]) -> str | None:
        """None if the first rows have no number with a mark."""
        doubt = None
        for row, cells in enumerate(self._sample, self._header_row + 1):
            for place in (place for place in numbers if place < len(cells)):
                point, comma = (numerals_of([cells[place]], mark)[0] for mark in ".,")
                if (point is None) != (comma is None):
                    return "," if point is None else "."
                if point != comma and self._delimiter == "," and "," not in cells[place]:
                    return "."
                doubt = doubt or (point != comma and (row, place, cells[place]))
        if doubt:
            raise self.error(
                *doubt[:2],
                f"the mark in {doubt[2]!r} could be for decimals or for thousands. Save the file "
                "with commas between cells, decimal points and no thousands marks",
            )
        return None

    def _numbers(self, column: Any, mark: str | None, rows: np.ndarray, place: int) -> np.ndarray:
        if column.dtype.kind in "biuf":
            values = column.to_numpy(np.float64)
            is_wrong = np.isinf(values)
        else:
            codes, cells = self._pandas.factorize(column)
            cells = [text.visible(str(cell)).strip() for cell in cells]
            cells = [_TRUTH.get(cell.lower(), cell) for cell in cells]
            read = numerals_of(cells, mark or ".")
            if mark is None:  # Only now a mark shows, and each cell has to settle it alone.
                pairs = zip(read, numerals_of(cells, ","), strict=True)
                read = [a if b in (None, a) else b if a is None else None for a, b in pairs]
            known = np.array([np.inf if x is None else float(x or "nan") for x in [*read, ""]])
            is_spelt_out = np.array([bool(x) for x in [*read, ""]]) & np.isnan(known)
            values, is_wrong = known[codes], (np.isinf(known) | is_spelt_out)[codes]
        if is_wrong.any():
            cell = str(column.iloc[is_wrong.argmax()])[:40]
            raise self.error(
                rows[is_wrong.argmax()],
                place,
                f"{cell!r} is not a finite number like those in the other rows. Write plain "
                "numbers, with a code such as 0, 1, 2 for each category",
            )
        return np.asarray(values)

    def _labels(self, column: Any) -> np.ndarray:
        codes, cells = self._pandas.factorize(column)
        cells = [unicodedata.normalize("NFKC", text.visible(cell)).strip() for cell in cells]
        return np.array([cell or None for cell in [*cells, ""]], object)[codes]


def _rows(sample: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(
        io.StringIO(sample, newline=None), delimiter=delimiter, skipinitialspace=True
    )
    try:
        return list(itertools.islice(reader, _SAMPLE_ROWS))
    except csv.Error:  # With the wrong delimiter, a quote may seem to open a huge cell.
        return []
