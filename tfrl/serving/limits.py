"""What requests may cost, alone and together, and the checks that need no parsed JSON."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

MAX_BODY_BYTES = 32 << 20
MAX_BODY_VALUES = 1 << 23
MAX_ROWS = 4096
MAX_NESTING = 32
MAX_ANSWER_NUMBERS = 1 << 20
# JSON of this size takes a few milliseconds to read or write, which the event loop can spare.
SMALL_BYTES = 256 << 10
MAX_WAITING_REQUESTS = 1024
MAX_WAITING_BYTES = 256 << 20
# Only small requests may use this much more, so large ones cannot crowd them out.
RESERVED_BYTES = 64 << 20

Hold = Callable[[int], None]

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

    def times(self, items: int) -> "RowSize":
        """For sets that have so many items. It bounds the work that they cause, too."""
        return RowSize(self.inputs * items, self.outputs * items)

    @property
    def most_rows(self) -> int:
        return min(MAX_ROWS, MAX_BODY_VALUES // self.inputs, MAX_ANSWER_NUMBERS // self.outputs)


class Admission:
    """Bounds what all the requests in hand hold together."""

    def __init__(self) -> None:
        self._requests = self._bytes = 0

    @contextlib.contextmanager
    def admit(self) -> Iterator[Hold]:
        """Gives a function by which the request says how many bytes it holds from now on."""
        if self._requests >= MAX_WAITING_REQUESTS:
            raise Refusal(f"{MAX_WAITING_REQUESTS} requests are waiting. Try again later.", 503)
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            room = MAX_WAITING_BYTES + (RESERVED_BYTES if size <= SMALL_BYTES else 0)
            if size > held and self._bytes + size - held > room:
                raise Refusal("Too much input is waiting. Try again later.", 503)
            self._bytes += size - held
            held = size

        self._requests += 1
        try:
            yield hold
        finally:
            self._requests -= 1
            self._bytes -= held


def check_body_bytes(size: int, when: str = "") -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB{when}. Split it.")


def decompress(body: bytes, encoding: str, most: int) -> bytes:
    """Stops one byte after `most`, so that the caller can tell that there was more.

    aiohttp goes on inflating a body that was refused, and takes a cut gzip stream for a whole one.
    """
    if encoding in ("br", "zstd", "compress"):
        raise Refusal(f"Content-Encoding {encoding} is not supported. Use gzip or deflate.")
    try:
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
        if encoding != "deflate":
            return body
        # Some clients leave out the zlib header that the standard asks for.
        has_header = bool(body) and body[0] & 0x0F == zlib.DEFLATED
        stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        text = stream.decompress(body, most + 1)
        if len(text) <= most and not stream.eof:
            raise EOFError("it ends too early")
        return text
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Refusal(
            f"The body is not valid {encoding}, which its Content-Encoding says it is: {error}."
        ) from None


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
