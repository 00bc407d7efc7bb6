"""The HTTP routes, on aiohttp."""

import asyncio
import re
import reprlib
import signal
import traceback
from collections.abc import Callable
from typing import Any

from aiohttp import web

from tfrl.errors import UsageError
from tfrl.serving import protocol
from tfrl.serving.batching import Batcher
from tfrl.serving.protocol import MAX_BODY_BYTES, Refusal
from tfrl.serving.versions import Version, Versions

MAX_WAITING_REQUESTS = 1024
MAX_WAITING_BYTES = 8 * MAX_BODY_BYTES
MAX_UPLOAD_SECONDS = 60
POLL_SECONDS = 0.5
_PARSE_IN_A_THREAD_BYTES = 1 << 20
_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]{1,18}))?(?P<verb>/metadata|:predict)?"
)


class Service:
    def __init__(self, name: str, versions: Versions) -> None:
        self._name, self._versions = name, versions
        self._batcher = Batcher()
        self._waiting_requests = self._waiting_bytes = 0

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            return web.json_response(await self._route(request))
        except Refusal as refusal:
            return web.json_response({"error": str(refusal)}, status=refusal.status)
        except Exception as error:
            traceback.print_exc()
            return web.json_response({"error": f"Internal error: {error!r:.300}"}, status=500)

    async def _route(self, request: web.BaseRequest) -> dict[str, Any]:
        route = _ROUTE.fullmatch(request.path)
        if not route or route["name"] != self._name:
            here = f"/v1/models/{self._name}"
            raise Refusal(
                f"Nothing is at {reprlib.repr(request.path)}. The model is at {here}.", 404
            )
        method = "POST" if route["verb"] == ":predict" else "GET"
        if request.method != method:
            raise Refusal(f"{request.path} takes {method}, not {request.method}.")
        versions = self._find(route["version"])
        if route["verb"] == ":predict":
            return await self._predict(request, versions[0])
        if route["verb"] == "/metadata":
            spec = {"name": self._name, "signature_name": "", "version": str(versions[0].number)}
            return {"model_spec": spec, "metadata": versions[0].metadata}
        sound = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return {"model_version_status": [{"version": str(v.number), **sound} for v in versions]}

    def _find(self, wanted: str | None) -> list[Version]:
        """Newest first."""
        loaded = self._versions.loaded
        if not loaded:
            raise Refusal(f"The model {self._name} has no version yet.", 404)
        numbers = sorted(loaded, reverse=True)
        if wanted is not None and int(wanted) not in loaded:
            raise Refusal(f"Version {wanted} is not loaded. These are: {numbers}.", 404)
        return [loaded[number] for number in (numbers if wanted is None else [int(wanted)])]

    async def _predict(self, request: web.BaseRequest, version: Version) -> dict[str, Any]:
        if self._waiting_requests >= MAX_WAITING_REQUESTS:
            raise Refusal(f"{MAX_WAITING_REQUESTS} requests are waiting. Try again later.", 503)
        body = bytearray()
        self._waiting_requests += 1
        try:
            await self._read(request, body)
            arguments = bytes(body), version.observations
            if len(body) > _PARSE_IN_A_THREAD_BYTES:
                parsed = await asyncio.to_thread(protocol.parse_request, *arguments)
            else:
                parsed = protocol.parse_request(*arguments)
            return protocol.answer(parsed, await self._batcher.predict(version, parsed))
        finally:
            self._waiting_requests -= 1
            self._waiting_bytes -= len(body)

    async def _read(self, request: web.BaseRequest, body: bytearray) -> None:
        """Counts bytes as they come, since a chunked or compressed body declares no true size."""
        too_large = Refusal(f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB. Split it.")
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise too_large
        if request.headers.get("Expect", "").lower() == "100-continue":  # As curl sends.
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async with asyncio.timeout(MAX_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._waiting_bytes += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise too_large
                    if self._waiting_bytes > MAX_WAITING_BYTES:
                        raise Refusal("Too much input is waiting. Try again later.", 503)
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise Refusal(f"The body did not arrive whole in {MAX_UPLOAD_SECONDS} s.") from None


async def serve(
    name: str, versions: Versions, host: str, port: int, announce: Callable[[str], None]
) -> int:
    """Serves until SIGINT or SIGTERM, finishes the requests in hand, and returns that signal."""
    runner = web.ServerRunner(web.Server(Service(name, versions).handle, access_log=None))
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
    while not received:
        await asyncio.sleep(POLL_SECONDS)
        if version := await asyncio.to_thread(versions.refresh):
            announce(f"Loaded version {version.number}")
    await runner.cleanup()
    return received[0]
