"""Takes a predict request from its first byte to the last byte of its answer."""

import asyncio
import collections
import io
import time
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import HttpVersion11, web

from tfrl.api.export_spec import check_outputs
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.serving import protocol
from tfrl.serving.limits import SMALL_BYTES, Admission, Hold, Refusal, check_body_bytes, decompress
from tfrl.serving.telemetry import Metrics, RequestLog
from tfrl.serving.versions import Version
from tfrl.serving.worker import Worker
from tfrl.spaces.interface import SIGNATURE
from tfrl.spaces.leaves import BadValue

MAX_TRANSFER_SECONDS = 60
# A number takes up to 26 bytes as text, and up to 8 in the array that the text is made from.
_ANSWER_BYTES_PER_NUMBER = 34
# The time that gzip takes depends on its input too, however little comes out.
_SMALL_COMPRESSED_BYTES = 32 << 10
# Handing a prediction to a thread and back costs about as much as one of this length.
_QUICK_SECONDS = 0.002
_FEW_ROWS = 32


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
        numbers = parsed.rows * version.sizes[parsed.signature].times(parsed.items).outputs
        answer_bytes = numbers * _ANSWER_BYTES_PER_NUMBER
        hold(sum(values.nbytes for values in parsed.inputs.values()) + answer_bytes)
        try:
            outputs = check_outputs(await self._batcher.predict(version, parsed))
        except BadValue as error:
            raise Refusal(f"In the request, {error}.") from None
        self._metrics.answered(parsed, outputs)
        if parsed.signature == SIGNATURE:
            outputs = version.spec.named(outputs, parsed.by_column)
        if answer_bytes <= SMALL_BYTES:
            answer = protocol.answer(outputs, parsed.in_rows)
        else:
            answer = await self._worker.run(protocol.answer, outputs, parsed.in_rows)
        if self._log:
            self._log.add(version.number, parsed, outputs)
        return answer

    async def _parse(self, body: bytes, encoding: str, version: Version) -> protocol.Request:
        model = version.spec, version.sizes
        if not encoding or len(body) <= _SMALL_COMPRESSED_BYTES:
            text = decompress(body, encoding, SMALL_BYTES)
            if len(text) <= SMALL_BYTES:
                return protocol.parse_request(text, "", *model)
            del text  # It would wait for the worker without being counted.
        return await self._worker.run(protocol.parse_request, body, encoding, *model)


class _Waiting(NamedTuple):
    version: Version
    request: protocol.Request
    outputs: asyncio.Future[Arrays | Exception]


class Batcher:
    """Runs the requests that arrived during one prediction together in the next.

    No request waits for company, so a lone client pays nothing for batching.
    """

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        """`on_batch` gets the rows of each prediction."""
        self._on_batch = on_batch
        self._queue: collections.deque[_Waiting] = collections.deque()
        self._worker: asyncio.Task[None] | None = None
        self._was_quick = False

    async def predict(self, version: Version, request: protocol.Request) -> Arrays:
        future = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(version, request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        if isinstance(outputs := await future, Exception):
            raise outputs
        return outputs

    async def _work(self) -> None:
        while self._queue:
            batch, rows = self._next_batch()
            self._on_batch(rows)
            is_quick = self._was_quick and rows <= _FEW_ROWS
            results = self._run(batch) if is_quick else await asyncio.to_thread(self._run, batch)
            for waiting, result in zip(batch, results, strict=True):
                if not waiting.outputs.cancelled():
                    waiting.outputs.set_result(result)

    def _next_batch(self) -> tuple[list[_Waiting], int]:
        queue, batch, rows = self._queue, list[_Waiting](), 0
        version, first = queue[0].version, queue[0].request
        most_rows = version.sizes[first.signature].times(first.items).most_rows
        while queue and queue[0].version is version and _are_alike(queue[0].request, first):
            if batch and rows + queue[0].request.rows > most_rows:
                break
            rows += queue[0].request.rows
            batch.append(queue.popleft())
        return batch, rows

    def _run(self, batch: list[_Waiting]) -> list[Arrays | Exception]:
        """If a shared prediction fails, each request runs alone, so that none fails another."""
        began, function = time.monotonic(), batch[0].version.signatures[batch[0].request.signature]
        try:
            outputs = function(arrays.concatenate([one.request.inputs for one in batch]))
        except Exception as error:
            return [error] if len(batch) == 1 else [self._run([one])[0] for one in batch]
        self._was_quick = time.monotonic() - began < _QUICK_SECONDS
        results, start = list[Arrays | Exception](), 0
        for _, request, _ in batch:
            results.append({name: x[start : start + request.rows] for name, x in outputs.items()})
            start += request.rows
        return results


def _are_alike(one: protocol.Request, other: protocol.Request) -> bool:
    return (one.signature, one.items) == (other.signature, other.items)


async def _receive(request: web.Request, hold: Hold) -> bytes:
    """Counts bytes as they come. aiohttp's `client_max_size` bounds one body, but not them all."""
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
