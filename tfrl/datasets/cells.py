"""What a whole column holds: numbers, categories or dates. And which rows are only totals."""

import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfrl.spaces.columns import TRUTH
from tfrl.storage.tables import FLOAT32_EXACT, Table

MOST_OPTIONS = 64  # A column of whole numbers with more values than this is taken for an amount.
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_QUANTITY = re.compile(r"^\W*\d|\d[.,]\d")  # Such as $12, 5% and 2026-01-30.
_DAYS = ["%Y %m %d", "%Y%m%d", "%Y %m", "%Y%m", "%m %Y", "%b %Y", "%B %Y", ""] + [
    f"{day} {year}"
    for day in ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
    for year in ("%Y", "%y")
]
_TIMES = ["", "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"]
_PART_OF_A_DATE = re.compile(r"([0-2]?\d|3[01])\.(0[1-9]|1[0-2])\.?|[01]?\d\.(19|20)\d\d")
TOTALS = ("total", "totals", "totale", "sum", "summe", "ergebnis", "gesamt", "average", "mean")
_TOTAL = re.compile(
    r"(?P<before>.*?)\W*\b(?P<kind>grand\W?|sub\W?|zwischen|gesamt)?"
    rf"({'|'.join(TOTALS)})\b\W*(?P<after>.*)",
    re.IGNORECASE,
)


def floats(table: Table, place: int) -> np.ndarray:
    """True and false are 1 and 0. NaN where a cell is empty or no number."""
    if table.is_text(place) and _is_truth(table.text(place)[0]):
        cells, codes = table.text(place)
        return np.array([TRUTH.get(x.lower(), x) for x in (*cells, "nan")], float)[codes]
    return table.floats(place)


def numbers(table: Table, place: int) -> np.ndarray:
    """NaN where a cell is empty."""
    values = floats(table, place)
    table.refuse(
        place,
        ~np.isfinite(values) & ~table.is_empty(place),
        "{} is not a finite number like those in the other rows. Write a plain number. If the "
        "column holds categories and there is no environment, list it under `categories` in "
        "dataset_columns",
    )
    table.refuse(place, np.abs(values) > _FLOAT32_MAX, "the number is beyond float32")
    return values


def holds_words(table: Table, place: int) -> bool:
    if not table.is_text(place) or _is_truth(cells := table.text(place)[0]):
        return False
    if any(table.numerals(cells)) or 2 * sum(map(bool, map(_QUANTITY.search, cells))) > len(cells):
        return False
    table.refuse(
        place,
        ~table.is_empty(place) & (len(cells) > max(MOST_OPTIONS, len(table.rows) / 2)),
        "most rows have a text of their own, such as {}, so nothing can be learnt about one. Leave "
        "the column out, or list it under `categories` in dataset_columns",
    )
    return True


def holds_codes(table: Table, place: int) -> bool:
    """Whole numbers that are too long for amounts, as on a bar code."""
    seen = _long_whole_numbers(table, place)
    return bool(len(seen) and (len(seen) <= MOST_OPTIONS or seen.min() >= 1e9))


def would_merge_codes(table: Table, place: int) -> bool:
    """Whether it has a few whole numbers that are one in float32. Many may as well be times."""
    seen = _long_whole_numbers(table, place)
    are_merged = len(pd.unique(seen.astype(np.float32))) < len(seen)
    if are_merged and len(seen) > MOST_OPTIONS:
        warnings.warn(
            f"{table.name}: the numbers in '{table.header[place]}' are so long that a network "
            "cannot tell some apart. If they are codes, list the column under `categories` in "
            "dataset_columns.",
            stacklevel=1,
        )
    return are_merged and len(seen) <= MOST_OPTIONS


def _long_whole_numbers(table: Table, place: int) -> np.ndarray:
    """The column's distinct numbers, if all are whole and some too long for float32. Else none."""
    values = table.floats(place)
    if not (values > FLOAT32_EXACT).any():
        return values[:0]
    seen = pd.unique(values[~table.is_empty(place)])
    return seen if (np.abs(seen) <= _FLOAT32_MAX).all() and (seen % 1 == 0).all() else seen[:0]


def categories(table: Table, places: Sequence[int]) -> list[Any]:
    """Those of all these columns: numbers if that loses no leading zero, and otherwise text."""
    cells = sorted({cell for place in places for cell in table.text(place)[0]})
    warn_of_like_names(table, cells, "categories")
    is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", cell) for cell in cells)
    return sorted(map(int, cells)) if is_whole else cells


def indices(table: Table, place: int, known: Sequence[Any]) -> np.ndarray:
    cells, codes = table.text(place)
    return np.append(pd.Index(map(str, known)).get_indexer(cells), np.nan)[codes]


def warn_of_like_names(table: Table, names: Iterable[str], what: str) -> None:
    """Only the user knows whether they are a slip or two things."""
    seen: dict[str, str] = {}
    for name in names:
        loose = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (first := seen.setdefault(loose, name)) != name:
            warnings.warn(
                f"{table.name}: {first!r} and {name!r} are read as two {what}. If they are one, "
                "spell them alike.",
                stacklevel=1,
            )
            return


def times(table: Table, place: int) -> np.ndarray:
    """The `step` column as numbers. Dates count days."""
    if (moments := table.moments(place)) is not None:
        return _count_days(moments)
    values, is_filled = table.floats(place), ~table.is_empty(place)
    filled = values[is_filled]
    is_number, is_whole = np.isfinite(filled).all(), (np.floor(filled) == filled).all()
    may_be_dates = (filled >= 190001) & (filled <= 21001231) if is_whole else filled < 32
    if not len(filled) or (is_number and not may_be_dates.all()):
        return values
    cells, codes = table.text(place)
    table.refuse(
        place,
        is_filled & all(map(_PART_OF_A_DATE.fullmatch, cells)),
        "{} could be a number or a part of a date. Write whole dates, as in 2026-01-30",
    )
    first, *others = _readings(cells, cells[codes[is_filled][0]])
    if is_number and (not is_whole or first.hasnans or {len(x) for x in cells} not in ({6}, {8})):
        return values
    table.refuse(
        place,
        is_filled & (np.isnan(values) if np.isfinite(filled).any() else first.isna()[codes]),
        "{} is not a number or a date like those in the other rows. Write dates as in 2026-01-30",
    )
    for other in (other for other in others if not other.hasnans):
        table.refuse(
            place,
            is_filled & (first != other)[codes],
            "{} could begin with the day or with the month. Write dates as in 2026-01-30",
        )
    return np.append(_count_days(first.tz_localize(None).to_numpy()), np.nan)[codes]


def _count_days(moments: np.ndarray) -> np.ndarray:
    """Without days off: a Saturday or Sunday that is never logged, and in a long log any day."""
    counts, is_known = np.full(len(moments), np.nan), ~np.isnat(moments)
    if len(days := moments[is_known].astype("datetime64[D]")):
        logged = set(pd.DatetimeIndex(np.unique(days)).day_of_week)
        is_short = np.ptp(days) < np.timedelta64(4, "W")
        week = [day in logged or (day < 5 and is_short) for day in range(7)]
        within = (moments[is_known] - days) / np.timedelta64(1, "D")
        counts[is_known] = np.busday_count(days.min(), days, week) + within
    return counts


def _readings(cells: Sequence[str], first: str) -> list[pd.DatetimeIndex]:
    """The cells as dates in each format that fits the first one, the most complete first."""
    iso = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if not iso.hasnans and re.match(r"\d{4}-", first):
        return [iso]
    # Nobody who writes points between the numbers puts the month before the day.
    days = [day for day in _DAYS if not (day.startswith("%m %d") and "." in first)]
    first, *cells = (re.sub(r"[-./,\s]+", " ", cell) for cell in (first, *cells))
    readings = [
        pd.to_datetime(cells, format=spelling, errors="coerce")
        for spelling in (" ".join(pair).strip() for pair in itertools.product(days, _TIMES))
        if spelling and pd.to_datetime(first, format=spelling, errors="coerce") is not pd.NaT
    ]
    return sorted(readings, key=lambda dates: dates.isna().sum()) or [iso]


def totals(table: Table, labels: Iterable[int], amounts: Sequence[int]) -> np.ndarray:
    """Rows that one of the `labels` calls a total, and a last row that adds up the `amounts`."""
    found = np.zeros(len(table.rows), bool)
    for place in labels:
        cells, codes = table.text(place)
        known = {"", *cells}
        for index, word in enumerate(map(_TOTAL.fullmatch, cells)):
            if word and {word["before"], word["after"]} <= known:
                rows = codes == index
                if word["kind"] or rows.sum() == 1 or _stand_out(table, amounts, rows):
                    found |= rows
    if not found[-1] and (~found).sum() > 3:
        sums = []
        for values in (table.floats(place)[~found] for place in amounts):
            last, rounding = values[-1], 0.5 * (abs(values[-1]) >= 10)
            is_sum = last and np.isclose(last, np.nansum(values[:-1]), 1e-3, rounding)
            if is_sum and np.count_nonzero(values[:-1]) > 2:
                sums.append(abs(last) > 2 * np.nanmax(np.abs(values[:-1])))
        found[-1] = any(sums) or len(sums) > max(1, len(amounts) / 2)
    return found


def _stand_out(table: Table, amounts: Sequence[int], rows: np.ndarray) -> bool:
    """A word that recurs may be a shop's or a rating's. Subtotals are few, and exceed the rest."""
    sizes = (np.nan_to_num(np.abs(table.floats(place))) for place in amounts)
    exceeds = np.any([size[rows] > size[~rows].max(initial=0) for size in sizes], axis=0)
    return bool(3 * rows.sum() <= len(rows) and exceeds.mean() > 0.5)


def _is_truth(cells: Sequence[str]) -> bool:
    """Letters count only as one of the pairs y and n, and t and f."""
    words = {cell.lower() for cell in cells} - {"0", "1"}
    letters = {word for word in words if len(word) == 1}
    return words <= TRUTH.keys() and (letters <= {"y", "n"} or letters <= {"t", "f"})
