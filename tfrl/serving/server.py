"""Listens, follows new versions, and stops on a signal."""

import asyncio
import gc
import signal
from collections.abc import Callable

from aiohttp import web

from tfrl.common.errors import UsageError
from tfrl.serving.admission import MAX_WAITING_REQUESTS
from tfrl.serving.request_log import RequestLog
from tfrl.serving.routes import application
from tfrl.serving.versions import Versions

POLL_SECONDS = 0.5
# aiohttp waits this long twice: for a request to finish, and then for it to be cancelled.
_GRACE_SECONDS = 1.5


async def serve(
    name: str,
    versions: Versions,
    host: str,
    port: int,
    announce: Callable[[str], None],
    log: RequestLog | None = None,
) -> int:
    """Serves until SIGINT or SIGTERM, and returns that signal. Requests in hand get a moment."""
    runner = web.AppRunner(
        application(name, versions, log),
        access_log=None,
        auto_decompress=False,
        shutdown_timeout=_GRACE_SECONDS,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=MAX_WAITING_REQUESTS).start()
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Change --port or --host."
        ) from None
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    address = f"[{host}]" if ":" in host else host
    announce(f"Serving at http://{address}:{runner.addresses[0][1]}/v1/models/{name}")
    gc.freeze()  # Without TensorFlow's modules to visit, a collection holds no request up.
    while not received:
        await asyncio.sleep(POLL_SECONDS)
        if not received and (version := await asyncio.to_thread(versions.refresh)):
            announce(f"Loaded version {version.number}")
            gc.collect()  # A dropped version's graph is full of cycles.
    await runner.cleanup()
    return received[0]
