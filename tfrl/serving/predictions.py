"""Takes a predict request from its first byte to the last byte of its answer."""

import asyncio
import io

from aiohttp import HttpVersion11, web

from tfrl.serving import protocol
from tfrl.serving.admission import Admission, Hold
from tfrl.serving.batching import Batcher
from tfrl.serving.compression import decompress
from tfrl.serving.limits import SMALL_BYTES, Refusal, check_body_bytes
from tfrl.serving.metrics import Metrics
from tfrl.serving.request_log import RequestLog
from tfrl.serving.versions import Version
from tfrl.serving.worker import Worker

MAX_TRANSFER_SECONDS = 60
# A number takes up to 26 bytes as text, and up to 8 in the array that the text is made from.
_ANSWER_BYTES_PER_NUMBER = 34
# The time that gzip takes depends on its input too, however little comes out.
_SMALL_COMPRESSED_BYTES = 32 << 10


class Predictions:
    def __init__(self, metrics: Metrics, log: RequestLog | None) -> None:
        self._admission, self._worker = Admission(), Worker()
        self._batcher, self._metrics, self._log = Batcher(metrics.batch_rows.observe), metrics, log

    async def respond(self, request: web.Request, version: Version) -> web.StreamResponse:
        with self._admission.admit() as hold:
            answer = await self._answer(request, version, hold)
            hold(len(answer))
            return await _send(request, answer)

    def close(self) -> None:
        self._worker.close()

    async def _answer(self, request: web.Request, version: Version, hold: Hold) -> bytes:
        encoding = request.headers.get("Content-Encoding", "").lower()
        parsed = await self._parse(await _receive(request, hold), encoding, version)
        numbers = parsed.rows * version.forms[parsed.signature].size.outputs
        answer_bytes = numbers * _ANSWER_BYTES_PER_NUMBER
        hold(sum(values.nbytes for values in parsed.inputs.values()) + answer_bytes)
        outputs = await self._batcher.predict(version, parsed)
        if answer_bytes <= SMALL_BYTES:
            answer = protocol.answer(outputs, parsed.in_rows)
        else:
            answer = await self._worker.run(protocol.answer, outputs, parsed.in_rows)
        self._metrics.answered(parsed, outputs)
        if self._log:
            self._log.add(version.number, parsed, outputs)
        return answer

    async def _parse(self, body: bytes, encoding: str, version: Version) -> protocol.Request:
        model = version.interface, version.forms
        if not encoding or len(body) <= _SMALL_COMPRESSED_BYTES:
            text = decompress(body, encoding, SMALL_BYTES)
            if len(text) <= SMALL_BYTES:
                return protocol.parse_request(text, "", *model)
            del text  # It would wait for the worker without being counted.
        return await self._worker.run(protocol.parse_request, body, encoding, *model)


async def _receive(request: web.Request, hold: Hold) -> bytes:
    """Counts bytes as they come, since a chunked body declares no size."""
    check_body_bytes(request.content_length or 0)
    expects = request.headers.get("Expect", "").lower()
    try:
        if expects == "100-continue" and request.version == HttpVersion11:  # As curl sends.
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        with io.BytesIO() as body:
            async with asyncio.timeout(MAX_TRANSFER_SECONDS):
                async for chunk in request.content.iter_any():
                    check_body_bytes(body.tell() + len(chunk))
                    hold(body.tell() + len(chunk))
                    body.write(chunk)
            return body.getvalue()
    except TimeoutError:
        raise Refusal(f"The body did not arrive whole in {MAX_TRANSFER_SECONDS} s.") from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refusal("The body broke off before its end.") from None


async def _send(request: web.Request, answer: bytes) -> web.StreamResponse:
    """Sends while the request is still counted, since a client may be slow to read."""
    response = web.StreamResponse(headers={"Content-Type": "application/json; charset=utf-8"})
    response.content_length = len(answer)
    try:
        async with asyncio.timeout(MAX_TRANSFER_SECONDS):
            await response.prepare(request)
            # The transport copies whatever the socket does not take at once.
            for start in range(0, len(answer), SMALL_BYTES):
                await response.write(answer[start : start + SMALL_BYTES])
            await response.write_eof()
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
    return response
