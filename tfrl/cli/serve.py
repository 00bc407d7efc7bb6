"""Answers TensorFlow Serving's REST protocol, and picks up new versions as they are exported.

  python -m tfrl.serve --model=runs/my-run

There is no authentication. Before you widen --host, put a proxy that has some in front.
"""

import asyncio
import functools
import re
import signal
from pathlib import Path

from tfrl.cli.command import Command, Flags, required
from tfrl.common.errors import UsageError, import_extra
from tfrl.config.values import parse_count, positive_count
from tfrl.serving.versions import Versions
from tfrl.storage import exports
from tfrl.training.config import SCHEMA


def run(given: Flags) -> int:
    path = Path(required(given, "model", "runs/my-run")).expanduser().absolute()
    name, port = given.get("name", "policy"), parse_count("port", given.get("port", 8501))
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise UsageError(f"name must be letters, digits, '_', '-' and '.', not '{name}'.")
    if not 0 <= port < 2**16:
        raise UsageError(f"port must be from 0 to 65535, not {port}.")
    for module in ("aiohttp", "prometheus_client"):
        import_extra(module, "Serving", "serve")
    from tfrl.serving.server import serve
    from tfrl.serving.telemetry import RequestLog

    is_run = exports.is_run(path)  # A run may not have reached its first export yet.
    if not is_run:
        exports.find_model(path)
    megabytes = positive_count("request_log_megabytes", given.get("request_log_megabytes", 100))
    log_path = given.get("request_log")
    if "request_log_megabytes" in given and not log_path:
        raise UsageError("--request_log_megabytes has no effect without --request_log.")
    log = RequestLog(Path(log_path).expanduser(), megabytes * 10**6) if log_path else None
    versions = Versions(path, SCHEMA.parse("device", given.get("device", "auto")))
    if not versions.refresh() and not is_run:
        raise UsageError(f"No version in {path} can be served. Write one with tfrl.export.")
    host, announce = given.get("host") or "127.0.0.1", functools.partial(print, flush=True)
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    asyncio.run(serve(name, versions, host, port, announce, lambda: received, log))
    return 128 + received[0]


COMMAND = Command("serve", __doc__, run)
COMMAND.flag("model", "A run, a folder of versions such as RUN/best, or a SavedModel.", "PATH")
COMMAND.flag("name", "The NAME in /v1/models/NAME.", "policy")
COMMAND.flag("device", "Where the model runs: auto, cpu or gpu.", "auto")
COMMAND.flag("host", "The address to listen on.", "127.0.0.1")
COMMAND.flag("port", "0 takes any free port.", "8501")
COMMAND.flag("request_log", "Log requests and answers here, and older ones in FILE.1.", "FILE")
COMMAND.flag("request_log_megabytes", "The most that the two files hold together.", "100")
