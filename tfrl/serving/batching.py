"""Runs the requests that arrived during one prediction together in the next."""

import asyncio
import collections
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.serving.protocol import Request
from tfrl.serving.versions import Version

# Handing a prediction to a thread and back costs about as much as one of this length.
_QUICK_SECONDS = 0.002
_FEW_ROWS = 32


class _Waiting(NamedTuple):
    version: Version
    request: Request
    outputs: asyncio.Future[Arrays]


class Batcher:
    """No request waits for company, so a lone client pays nothing for batching."""

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        """`on_batch` gets the rows of each prediction."""
        self._on_batch = on_batch
        self._queue: collections.deque[_Waiting] = collections.deque()
        self._worker: asyncio.Task[None] | None = None
        self._was_quick = False

    async def predict(self, version: Version, request: Request) -> Arrays:
        outputs = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(version, request, outputs))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await outputs

    async def _work(self) -> None:
        while self._queue:
            batch = self._next_batch()
            self._on_batch(rows := sum(one.request.rows for one in batch))
            try:
                if self._was_quick and rows <= _FEW_ROWS:
                    results = self._timed(batch)
                else:
                    results = await asyncio.to_thread(self._timed, batch)
            except Exception as error:
                for waiting in batch:
                    if not waiting.outputs.cancelled():
                        waiting.outputs.set_exception(error)
                continue
            for waiting, result in zip(batch, results, strict=True):
                if not waiting.outputs.cancelled():
                    waiting.outputs.set_result(result)

    def _timed(self, batch: list[_Waiting]) -> list[Arrays]:
        began = time.monotonic()
        results = _run(batch)
        self._was_quick = time.monotonic() - began < _QUICK_SECONDS
        return results

    def _next_batch(self) -> list[_Waiting]:
        queue = self._queue
        batch = [queue.popleft()]
        version, signature, rows = (
            batch[0].version,
            batch[0].request.signature,
            batch[0].request.rows,
        )
        while queue and (queue[0].version, queue[0].request.signature) == (version, signature):
            rows += queue[0].request.rows
            if rows > version.forms[signature].size.most_rows:
                break
            batch.append(queue.popleft())
        return batch


def _run(batch: list[_Waiting]) -> list[Arrays]:
    requests = [waiting.request for waiting in batch]
    inputs = {
        name: np.concatenate([r.inputs[name] for r in requests]) for name in requests[0].inputs
    }
    outputs, results, start = batch[0].version.signatures[requests[0].signature](inputs), [], 0
    for request in requests:
        results.append({name: x[start : start + request.rows] for name, x in outputs.items()})
        start += request.rows
    return results
