"""Bounds what all the requests in hand hold together."""

import contextlib
from collections.abc import Callable, Iterator

from tfrl.serving.limits import SMALL_BYTES, Refusal

MAX_WAITING_REQUESTS = 1024
MAX_WAITING_BYTES = 256 << 20
# Only small requests may use this much more, so large ones cannot crowd them out.
RESERVED_BYTES = 64 << 20

Hold = Callable[[int], None]


class Admission:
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
