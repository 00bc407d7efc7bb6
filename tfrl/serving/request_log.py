"""An optional log of requests and answers, as JSON lines, in two files of bounded size."""

import json
import logging.handlers
import time
from pathlib import Path

from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.serving.protocol import Request

FORMAT_VERSION = 1
_START = b'{"tfrl_request_log": '
_MOST_NUMBERS = 10_000  # A larger request is logged without its values, which would hold others up.


class RequestLog:
    def __init__(self, path: Path, most_bytes: int) -> None:
        try:
            for one in (path, path.with_name(f"{path.name}.1")):
                if one.exists() and not _is_ours(one):
                    raise UsageError(f"{one} exists and is not a request log. Choose another name.")
            self._file = logging.handlers.RotatingFileHandler(
                path, maxBytes=most_bytes // 2, backupCount=1, encoding="utf-8"
            )
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None

    def add(self, version: int, request: Request, outputs: Arrays) -> None:
        entry = {"tfrl_request_log": FORMAT_VERSION, "time": time.time(), "version": version}
        named = {"inputs": request.inputs, "outputs": outputs}
        details: dict[str, object] = {"signature": request.signature, "rows": request.rows}
        if sum(x.size for some in named.values() for x in some.values()) <= _MOST_NUMBERS:
            details |= {
                key: {k: x.tolist() for k, x in some.items()} for key, some in named.items()
            }
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(entry | details)}))


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) in (_START, b"")
