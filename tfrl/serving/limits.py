"""What one request may cost, and the checks that need no parsed JSON."""

import re
from typing import NamedTuple

import numpy as np

MAX_BODY_BYTES = 32 << 20
MAX_BODY_VALUES = 1 << 23
MAX_ROWS = 4096
MAX_NESTING = 32
MAX_ANSWER_NUMBERS = 1 << 20
# JSON of this size takes a few milliseconds to read or write, which the event loop can spare.
SMALL_BYTES = 256 << 10

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_MARKS = bytes(set(range(256)) - set(b"[]{},"))


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class RowSize(NamedTuple):
    """How many numbers a model takes and gives for one observation."""

    inputs: int
    outputs: int

    @property
    def most_rows(self) -> int:
        return min(MAX_ROWS, MAX_BODY_VALUES // self.inputs, MAX_ANSWER_NUMBERS // self.outputs)


def check_body_bytes(size: int, when: str = "") -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB{when}. Split it.")


def check_rows(rows: int, size: RowSize) -> None:
    if rows > MAX_ROWS:
        raise Refusal(f"The request has {rows} rows, over the limit of {MAX_ROWS}. Split it.")
    if rows * size.outputs > MAX_ANSWER_NUMBERS:
        raise Refusal(
            f"The answer would hold {rows * size.outputs} numbers, over the limit of "
            f"{MAX_ANSWER_NUMBERS}. Send at most {size.most_rows} rows at a time."
        )


def check_json(text: bytes, size: RowSize) -> None:
    """Judges JSON by its punctuation, since parsed it can take 40 times the memory."""
    # One of these comes before every key and every value but the outermost.
    values = sum(map(text.count, (b",", b":", b"[", b"{")))
    if values > MAX_BODY_VALUES:
        raise Refusal(
            f"The body holds {values} JSON values, over the limit of {MAX_BODY_VALUES}. Split it."
        )
    if values <= min(MAX_NESTING, size.most_rows):
        return
    marks = np.frombuffer(_STRING.sub(b"", text).translate(None, _NOT_MARKS), np.uint8)
    list_depth = _depth(marks, "[", "]")
    depth = list_depth + _depth(marks, "{", "}")
    if depth.max(initial=0) > MAX_NESTING:
        raise Refusal(f"The JSON is nested more than {MAX_NESTING} deep.")
    outermost = list_depth == 1
    check_rows(_longest_list(marks[outermost], depth[outermost]), size)


def _depth(marks: np.ndarray, opening: str, closing: str) -> np.ndarray:
    steps = (marks == ord(opening)).view(np.int8) - (marks == ord(closing)).view(np.int8)
    return np.cumsum(steps, dtype=np.int32)


def _longest_list(marks: np.ndarray, depth: np.ndarray) -> int:
    """The most entries in any one of a series of lists, none of which is inside another."""
    opens = marks == ord("[")
    if not opens.any():
        return 0
    owner = np.cumsum(opens, dtype=np.int32) - 1
    # A deeper comma belongs to an object in the list.
    separates = (marks == ord(",")) & (depth == depth[opens][owner]) & (owner >= 0)
    return int(np.bincount(owner[separates]).max(initial=0)) + 1
