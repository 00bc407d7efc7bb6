"""TensorFlow Serving's routes on aiohttp, for a model whose new versions it follows."""

import asyncio
import gc
import reprlib
import time
import traceback
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from tfrl.common.errors import UsageError
from tfrl.serving.limits import MAX_WAITING_REQUESTS, Refusal
from tfrl.serving.predictions import Predictions
from tfrl.serving.telemetry import Metrics, RequestLog
from tfrl.serving.versions import Version, Versions

POLL_SECONDS = 0.5
# aiohttp waits this long twice: for a request to finish, and then for it to be cancelled.
_GRACE_SECONDS = 1.5


async def serve(
    name: str,
    versions: Versions,
    host: str,
    port: int,
    announce: Callable[[str], None],
    is_stopped: Callable[[], object],
    log: RequestLog | None = None,
) -> None:
    """Serves until `is_stopped`. Requests in hand then get a moment."""
    runner = web.AppRunner(
        _application(name, versions, log),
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
    address = f"[{host}]" if ":" in host else host
    announce(f"Serving at http://{address}:{runner.addresses[0][1]}/v1/models/{name}")
    gc.freeze()  # Without TensorFlow's modules to visit, a collection holds no request up.
    while not is_stopped():
        await asyncio.sleep(POLL_SECONDS)
        if not is_stopped() and (version := await asyncio.to_thread(versions.refresh)):
            announce(f"Loaded version {version.number}")
            gc.collect()  # A dropped version's graph is full of cycles.
    await runner.cleanup()


def _application(name: str, versions: Versions, log: RequestLog | None) -> web.Application:
    model = _Model(name, versions, log)
    app = web.Application(middlewares=[model.errors_as_json])
    app.on_cleanup.append(model.close)
    app.router.add_get("/health", model.health)
    for path in ("/metrics", "/monitoring/prometheus/metrics"):
        app.router.add_get(path, model.metrics)
    for choice in (
        "",
        f"/{_any_case('versions')}/{{version:[0-9]{{1,18}}}}",
        f"/{_any_case('labels')}/{{label:[^/:]+}}",
    ):
        path = f"/{_any_case('v1')}/{_any_case('models')}/{name}{choice}"
        app.router.add_post(
            f"{path}:{_any_case('predict')}", model.predict, expect_handler=_leave_to_the_handler
        )
        app.router.add_get(path, model.status, allow_head=False)
        app.router.add_get(f"{path}/{_any_case('metadata')}", model.metadata, allow_head=False)
    return app


def _any_case(word: str) -> str:
    return f"{{{word}:(?i:{word})}}"


async def _leave_to_the_handler(request: web.Request) -> None:
    """aiohttp's answer to an Expect header would invite a body that is about to be refused."""


class _Model:
    def __init__(self, name: str, versions: Versions, log: RequestLog | None) -> None:
        self._name, self._versions = name, versions
        self._metrics = Metrics(versions)
        self._predictions = Predictions(self._metrics, log)

    async def health(self, request: web.Request) -> web.Response:
        version = max(self._versions.loaded, default=None)
        state, status = ("no version yet", 503) if version is None else ("ok", 200)
        return web.json_response({"status": state, "version": version}, status=status)

    async def metrics(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._metrics.registry), headers={"Content-Type": kind})

    async def status(self, request: web.Request) -> web.Response:
        sound = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        statuses = [{"version": str(one.number), **sound} for one in self._find(request)]
        return web.json_response({"model_version_status": statuses})

    async def metadata(self, request: web.Request) -> web.Response:
        version = self._find(request)[0]
        spec = {"name": self._name, "signature_name": "", "version": str(version.number)}
        return web.json_response({"model_spec": spec, "metadata": version.metadata})

    async def predict(self, request: web.Request) -> web.StreamResponse:
        began = time.monotonic()
        try:
            return await self._predictions.respond(request, self._find(request)[0])
        finally:
            self._metrics.request_ended(time.monotonic() - began)

    async def close(self, app: web.Application) -> None:
        self._predictions.close()

    @web.middleware
    async def errors_as_json(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except Refusal as refusal:
            status, message = refusal.status, str(refusal)
            # Its frames hold the body, and may be in a cycle that is not collected for long.
            traceback.clear_frames(refusal.__traceback__)
        except web.HTTPNotFound:
            status, asked = 404, reprlib.repr(request.path)
            message = f"Nothing is at {asked}. The model is at /v1/models/{self._name}."
        except web.HTTPMethodNotAllowed as error:
            allowed = min(error.allowed_methods)
            status, message = 400, f"{request.path} takes {allowed}, not {request.method}."
        except Exception as error:
            traceback.print_exc()
            status, message = 500, f"Internal error: {error!r:.300}"
        self._metrics.failed(status)
        return web.json_response({"error": message}, status=status)

    def _find(self, request: web.Request) -> list[Version]:
        """Newest first."""
        if label := request.match_info.get("label"):
            raise Refusal(
                f"Unrecognized servable version label: {label[:100]}. This server assigns no "
                "labels. Use /versions/N, or neither for the newest version."
            )
        loaded, wanted = self._versions.loaded, request.match_info.get("version")
        if not loaded:
            raise Refusal(f"The model {self._name} has no version yet.", 404)
        numbers = sorted(loaded, reverse=True)
        if wanted is not None and int(wanted) not in loaded:
            raise Refusal(f"Version {wanted} is not loaded. These are: {numbers}.", 404)
        return [loaded[number] for number in (numbers if wanted is None else [int(wanted)])]
