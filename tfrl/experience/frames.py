"""Stores each frame of image observations once; a transition holds only frame numbers."""

from typing import Any

import numpy as np

from tfrl.spaces.leaves import Leaf

_CHUNK_BYTES = 16 << 20


def frames_in(camera: Leaf) -> int:
    """A picture is cut along its first axis, if that could hold successive frames."""
    return camera.shape[0] if camera.picture and camera.picture.may_be_stacked else 1


class Frames:
    """An append-only sequence of frames, in chunks that are dropped once no row needs them.

    Sharing is found by comparing pixels, so it is right for any padding and for images that
    are no stack at all. A full chunk is read-only, which lets checkpoints write it only once.
    """

    def __init__(self, leaf: Leaf, num_envs: int, capacity: int) -> None:
        self._shape, self._dtype, self._planes = leaf.shape, leaf.stored_dtype, frames_in(leaf)
        self._frame_bytes = leaf.size * self._dtype.itemsize // self._planes
        self._chunk_frames = max(1, min(_CHUNK_BYTES // self._frame_bytes, capacity))
        self._chunks: dict[int, np.ndarray] = {}
        self._count = 0
        self._latest: list[list[int]] = [[] for _ in range(num_envs)]

    @property
    def chunks_started(self) -> int:
        return -(-self._count // self._chunk_frames)

    def add(self, observations: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """Takes each environment's next observation; returns frame numbers `[envs, planes]`."""
        numbers = []
        for env, observation in zip(envs.tolist(), np.ascontiguousarray(observations), strict=True):
            frames, latest = observation.reshape(self._planes, -1).view(np.uint8), self._latest[env]
            if latest and self._match(latest[1:], frames[:-1]) and self._planes > 1:
                is_repeat = self._match(latest, frames)
                self._latest[env] = latest if is_repeat else [*latest[1:], self._append(frames[-1])]
            elif not latest or not self._match(latest, frames):
                self._latest[env] = self._append_distinct(frames)
            numbers.append(self._latest[env])
        return np.array(numbers)

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """From `[..., planes]` frame numbers to `[..., *shape]` observations."""
        frames = np.concatenate([self._frame(number) for number in numbers.ravel().tolist()])
        return frames.view(self._dtype).reshape(*numbers.shape[:-1], *self._shape)

    def keep_only(self, numbers: list[np.ndarray]) -> None:
        """Drops the chunks that hold none of `numbers` and no environment's latest frames."""
        needed = np.zeros(self.chunks_started, bool)
        needed[-1] = True
        for some in (*numbers, *(np.array(latest, np.int64) for latest in self._latest)):
            needed[some // self._chunk_frames] = True
        self._chunks = {index: chunk for index, chunk in self._chunks.items() if needed[index]}

    def state(self) -> dict[str, Any]:
        chunks = {str(index): chunk for index, chunk in self._chunks.items()}
        last, filled = divmod(self._count, self._chunk_frames)
        if filled:
            chunks[str(last)] = self._chunks[last][:filled]
        return {
            "chunk_frames": self._chunk_frames,
            "count": self._count,
            "latest": self._latest,
            "chunks": chunks,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._chunk_frames, self._count = state["chunk_frames"], state["count"]
        self._latest = state["latest"]
        self._chunks = {int(index): chunk for index, chunk in state["chunks"].items()}
        for index, chunk in self._chunks.items():
            if missing := self._chunk_frames - len(chunk):
                self._chunks[index] = np.pad(chunk, ((0, missing), (0, 0)))
            else:
                chunk.flags.writeable = False

    def _frame(self, number: int) -> np.ndarray:
        chunk, row = divmod(number, self._chunk_frames)
        return self._chunks[chunk][row]

    def _match(self, numbers: list[int], frames: np.ndarray) -> bool:
        pairs = zip(reversed(numbers), frames[::-1], strict=True)  # The newest differs soonest.
        return all(self._frame(number).tobytes() == frame.tobytes() for number, frame in pairs)

    def _append_distinct(self, frames: np.ndarray) -> list[int]:
        """Padding at an episode's start repeats one frame."""
        numbers: list[int] = []
        for frame in frames:
            is_repeat = numbers and self._match(numbers[-1:], frame[None])
            numbers.append(numbers[-1] if is_repeat else self._append(frame))
        return numbers

    def _append(self, frame: np.ndarray) -> int:
        index, row = divmod(self._count, self._chunk_frames)
        if row == 0:
            self._chunks[index] = np.zeros((self._chunk_frames, self._frame_bytes), np.uint8)
        self._chunks[index][row] = frame
        if row == self._chunk_frames - 1:
            self._chunks[index].flags.writeable = False
        self._count += 1
        return self._count - 1
