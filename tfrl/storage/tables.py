"""Reads a table that a person has saved, from CSV, Parquet or a DataFrame, by whole columns.

Importing this imports pandas.
"""

import contextlib
import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfrl.common.errors import UsageError, import_extra
from tfrl.config.text import decode, visible
from tfrl.experience.footprint import refuse_large_dataset
from tfrl.spaces.columns import category_name, loose_name

MOST_BYTES = 4 << 30
_DELIMITERS = ",;\t|"
FLOAT32_EXACT = 2**24  # It holds every whole number up to this.
_CELLS_AT_ONCE = 1 << 19
_HEAD_BYTES, _HEAD_ROWS = 1 << 20, 50
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBERS = {  # By decimal mark. The group is the mark between thousands.
    mark: re.compile(
        rf"[-+]?(?:inf|nan|(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}([{other}{_SPACERS}])\d{{3}}"
        rf"(?:\1\d{{3}})*|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?)"
    )
    for mark, other in (".,", ",.")
}
_PLAIN_CELLS = dict(
    header=None,
    index_col=False,
    skip_blank_lines=False,
    skipinitialspace=True,
    keep_default_na=False,
    na_values=[""],
    encoding_errors="backslashreplace",
)

# Gives the rows under the header by their numbers. The columns at the first places are text, and
# those at the second may be rounded to float32.
Parse = Callable[[Collection[int], Collection[int]], pd.DataFrame]


class Table:
    """Columns go by their place in `header`. A file's rows are numbered as in a spreadsheet.

    pandas makes numbers of the columns that it can, with the decimal mark `mark`. `load` then
    checks that mark against all the cells, and goes back to their text where that is in doubt.
    """

    def __init__(
        self, name: str, header: list[str], parse: Parse, delimiter: str = ",", mark: str = "."
    ) -> None:
        self.name, self.header = name, [visible(cell).strip() for cell in header]
        self._parse, self._delimiter, self._mark = parse, delimiter, mark
        self.categorical: list[int] = []  # The columns whose dtype says so.

    def load(
        self,
        numbers: Collection[int],
        texts: Collection[int],
        words: Sequence[str] = (),
        coarse: Collection[int] = (),
    ) -> None:
        """The columns that should hold `numbers` settle the mark. `texts` are never numbers.

        `labels` become the columns that have one of the `words`. All others are dropped.
        For the `coarse` ones, float32 is precise enough.
        """
        frame = self._parse(texts, coarse)
        self.rows = frame.index.to_numpy()
        self._columns: dict[int, Any] = {}
        others = (place for place in frame if words and place not in texts)
        self.labels = [place for place in others if _has_any(frame[place], words)]
        mixed = []  # pandas has made numbers of some of their cells.
        for place in {*numbers, *texts, *self.labels}:
            column = frame.pop(place)
            if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
                mixed.append(place)
            else:
                self._columns[place] = _text(column) if place in texts else _typed(column)
        del frame
        self._read_as_text(mixed)
        self._settle_mark(numbers)
        self.labels += [x for x in texts if words and _has_any(self._columns[x].categories, words)]

    def keep(self, which: np.ndarray) -> None:
        """Goes on with these rows, given as a mask or in a new order."""
        if not np.array_equal(self.rows, rows := self.rows[which]):
            self.rows = rows
            for place, column in self._columns.items():
                self._columns[place] = column[which]

    def is_text(self, place: int) -> bool:
        return isinstance(self._columns[place], pd.Categorical)

    def is_empty(self, place: int) -> np.ndarray:
        return np.asarray(pd.isna(self._columns[place]))

    def text(self, place: int) -> tuple[list[str], np.ndarray]:
        """A column's distinct cells in sorted order, and each row's index in them, or -1."""
        self._read_as_text([place] * (not self.is_text(place)))
        column = self._columns[place].remove_unused_categories()
        return column.categories.tolist(), column.codes

    def numerals(self, cells: Sequence[str]) -> list[str | None]:
        """Each cell as `float` reads it, or None if it is no number in this table."""
        return [_numeral(cell, self._mark) for cell in cells]

    def floats(self, place: int) -> np.ndarray:
        """NaN where a cell is empty or no number."""
        if self.moments(place) is not None:
            return np.full(len(self.rows), np.nan)
        if not self.is_text(place):
            return np.asarray(self._columns[place], np.float64)
        cells, codes = self.text(place)
        return np.array([float(x or "nan") for x in (*self.numerals(cells), None)])[codes]

    def moments(self, place: int) -> np.ndarray | None:
        """In UTC, if the column has a dtype for them or is all in ISO 8601."""
        return self._columns[place] if self._columns[place].dtype.kind == "M" else None

    def refuse(self, place: int, is_wrong: np.ndarray, cause: str) -> None:
        """Raises for the topmost row that is marked. Its cell takes the place of "{}"."""
        if len(wrong := np.flatnonzero(is_wrong)):
            at = wrong[self.rows[wrong].argmin()]
            if "{}" in cause:
                cause = cause.replace("{}", repr(str(self._columns[place][at])[:40]), 1)
            where = f"row {self.rows[at]}, column '{self.header[place]}'"
            raise UsageError(f"{self.name}, {where}: {cause}.")

    def _read_as_text(self, places: Sequence[int]) -> None:
        if places:
            frame = self._parse(places, ())[list(places)].loc[self.rows]
            self._columns |= {place: _text(frame[place]) for place in places}

    def _settle_mark(self, places: Collection[int]) -> None:
        """It is the one that makes more cells numbers. In a tie, no cell may depend on it."""
        parsed = [x for x in places if not self.is_text(x) and self._columns[x].dtype.kind == "f"]
        written = (cell for x in places if self.is_text(x) for cell in self.text(x)[0])
        if any(_shows_its_mark(self._columns[place]) for place in parsed) or (
            self._delimiter == "," and not any("," in cell for cell in written)
        ):
            return
        self._read_as_text(parsed)
        lead, doubts = 0, {}
        for place in filter(self.is_text, places):
            for index, cell in enumerate(self.text(place)[0]):
                point, comma = _numeral(cell, "."), _numeral(cell, ",")
                lead += (comma is None) - (point is None)
                if point and comma and point != comma:
                    doubts[place, index] = cell
        if lead:
            self._mark = "." if lead > 0 else ","
        elif doubts and not (self._delimiter == "," and "." in "".join(doubts.values())):
            place = min(doubts)[0]
            self.refuse(
                place,
                np.isin(self.text(place)[1], [index for x, index in doubts if x == place]),
                "the mark in {} could be for decimals or for thousands. Save the file with commas "
                "between cells, decimal points and no thousands marks",
            )


def open_file(path: Path, is_wanted: Callable[[str], bool]) -> Table:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"PAR1"):
        arrow = import_extra("pyarrow", "Reading Parquet", "datasets")
        try:
            return of_frame(pd.read_parquet(path), str(path))
        except (arrow.ArrowException, OSError) as error:
            raise UsageError(f"{path} is not a whole Parquet file ({error}).") from None
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UsageError(f"{path} is a workbook or an archive. Save it as a CSV file, or Parquet.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise UsageError(
            f"{path} has {size / 2**30:.1f} GiB, over the limit of {MOST_BYTES >> 30}. Keep its "
            "newest episodes, or only the columns that you use."
        )
    if size > len(head):  # The cut may have split a letter of UTF-8.
        head = head.rstrip(bytes(range(128, 256)))
    table = open_csv(path, is_wanted, *decode(head, path))
    # That check allows for three times this much, and pandas needs 18 bytes for a cell.
    refuse_large_dataset(str(path), head.count(b"\n") * size // len(head), 6 * len(table.header))
    return table


def of_frame(frame: pd.DataFrame, name: str) -> Table:
    """Its rows are counted from 0, and an index that has a name is a column."""
    refuse_large_dataset(name, len(frame), 4 * frame.shape[1])
    frame = frame.reset_index([x for x in frame.index.names if x is not None and x not in frame])
    header = list(map(str, frame.columns))
    frame = frame.set_axis(range(len(header)), axis=1).reset_index(drop=True)
    table = Table(name, header, lambda *places: frame.copy(deep=False))
    table.categorical = list(frame.select_dtypes("category"))
    return table


def open_csv(
    path: Path, is_wanted: Callable[[str], bool], text: str, encoding: str | None = None
) -> Table:
    """The header is the row with the most wanted names. With `encoding`, `text` is only a head."""
    candidates = [
        (len(set(filter(is_wanted, map(loose_name, row)))), len(row), -index, rows, delimiter)
        for delimiter in _DELIMITERS
        for rows in [_head_rows(text[:_HEAD_BYTES], delimiter)]
        for index, row in enumerate(rows)
        if "".join(row).strip()
    ]
    if not candidates:
        raise UsageError(f"{path} is empty.")
    wanted, _, index, rows, delimiter = max(candidates, key=lambda one: one[:3])
    header, row = rows[-index], 1 - index
    is_number = [any(_numeral(cell.strip(), mark) for mark in ".,") for cell in header]
    is_counted = header == list(map(str, range(len(header))))
    if (all(is_number) or (any(is_number) and not wanted)) and not is_counted:
        raise UsageError(
            f"{path}, row {row}: the header is missing. Add a first row that names the columns."
        )
    mark = "," if delimiter != "," and re.search(r"\d,\d", text[:_HEAD_BYTES]) else "."

    length = text.count("\n") * (path.stat().st_size if encoding else len(text)) // len(text)

    def parse(texts: Collection[int], coarse: Collection[int]) -> pd.DataFrame:
        source = path if encoding else io.StringIO(text, newline=None)
        options: dict[str, Any] = dict(sep=delimiter, decimal=mark, encoding=encoding, skiprows=row)
        options["dtype"] = dict.fromkeys(texts, object)
        # The columns beyond the header's catch a row that is too wide.
        width = max(map(len, rows[-index:])) + 1
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                frame = _read_csv(source, length * 5 // 4, coarse, names=range(width), **options)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if quote := re.search(r"string starting at row (\d+)", str(error)):
                raise UsageError(
                    f"{path}, row {int(quote[1]) + 1}: a quote is never closed. Check the quotes."
                ) from None
            line = re.search(r"fields in line (\d+)", str(error))
            too_wide = [int(line[1]) if line else row + 1]
        else:
            frame.index += row + 1
            beyond = [frame.pop(place).notna() for place in range(len(header), width)]
            too_wide = frame.index[np.any(beyond, axis=0)].tolist()
        if too_wide:
            raise UsageError(
                f"{path}, row {too_wide[0]}: there are more cells than the {len(header)} names in "
                f"the header. Put quotes around a cell that holds '{delimiter}'."
            )
        return frame

    return Table(str(path), header, parse, delimiter, mark)


def _read_csv(source: Any, rows: int, coarse: Collection[int], **options: Any) -> pd.DataFrame:
    """Fills columns of about `rows` chunk by chunk. pandas would hold each cell twice."""
    columns, end = dict[int, np.ndarray](), 0
    chunk_rows = _CELLS_AT_ONCE // len(options["names"]) + 1
    with pd.read_csv(source, chunksize=chunk_rows, **_PLAIN_CELLS, **options) as chunks:
        for chunk in chunks:
            start, end = end, end + len(chunk)
            for place, cells in chunk.items():
                values = cells.to_numpy()
                is_coarse = place in coarse and values.dtype.kind == "f"
                if is_coarse and not (np.abs(values) > FLOAT32_EXACT).any():
                    values = values.astype(np.float32)
                column = columns.get(place, np.empty(0, values.dtype))
                if len(column) < end or not np.can_cast(values.dtype, column.dtype):
                    larger = np.empty(max(rows, end + end // 4), np.result_type(column, values))
                    larger[:start], column = column[:start], larger
                column[start:end], columns[place] = values, column
    typed = {place: pd.Series(x[:end], dtype=x.dtype, copy=False) for place, x in columns.items()}
    return pd.DataFrame(typed, copy=False)


def _head_rows(text: str, delimiter: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    found = []
    try:
        for row in itertools.islice(rows, _HEAD_ROWS):
            found.append(row)
    except csv.Error:  # A stray quote seems to open a huge cell.
        pass
    return found


def _has_any(column: pd.Series | pd.Index, words: Sequence[str]) -> bool:
    cells = column.tolist() if column.dtype.kind == "O" else []
    text = " ".join(map(str, cells)).lower()
    return any(word in text for word in words)


def _typed(column: pd.Series) -> Any:
    """Numbers, moments or text."""
    if column.dtype.kind in "biuf":
        is_plain = isinstance(column.dtype, np.dtype)
        return column.to_numpy() if is_plain else column.to_numpy(np.float64, na_value=np.nan)
    if len(column) and re.match(r"\d{4}-\d\d", str(column.iloc[0])):
        with contextlib.suppress(ValueError, TypeError):
            return pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None).values
    return _text(column)


def _text(column: pd.Series) -> pd.Categorical:
    try:
        codes, cells = pd.factorize(column)
    except TypeError:  # The cells are lists or arrays.
        codes, cells = pd.factorize(column.map(str))
    tidy = pd.Categorical([visible(category_name(cell)).strip() or None for cell in cells.tolist()])
    return tidy.take(codes, allow_fill=True)


def _shows_its_mark(values: np.ndarray) -> bool:
    """Whether one of these cannot have been a whole number with a mark before its thousands."""
    size = np.abs(values)
    return bool(((size % 1 > 0) & ((size < 1) | (size > 1000) | (size.round(3) != size))).any())


def _numeral(cell: str, mark: str) -> str | None:
    cell = cell.removeprefix("'").replace("\N{MINUS SIGN}", "-")
    if not (number := _NUMBERS[mark].fullmatch(cell)):
        return None
    return (cell.replace(number[1], "") if number[1] else cell).replace(",", ".")
