"""Where an evaluation's frames go: a video file or a window."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError, import_extra
from tfrl.storage import atomic

# How tfrl knows its own videos: by a last box that players skip, or a comment before the trailer.
_ENDINGS = {".mp4": b"\0\0\0\x14freemade by tfrl", ".gif": b"!\xfe\x0cmade by tfrl\0;"}


class Video:
    """Streams frames to ffmpeg, so that memory does not grow with the video."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _ENDINGS:
            raise UsageError(f"--video needs a file name that ends in .mp4 or .gif, not '{path}'.")
        self._ffmpeg = import_extra("imageio_ffmpeg", "--video", "video")
        try:
            atomic.refuse_unless_own(path, _own_video, "a video that tfrl recorded")
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
        self._path, self._scratch = path.resolve(), tempfile.TemporaryDirectory()
        self._draft = Path(self._scratch.name, "video" + path.suffix.lower())
        self._writer: Any = None

    def __call__(self, frame: np.ndarray, frames_per_second: float) -> None:
        if self._writer is None:
            options: dict[str, Any] = {"macro_block_size": 2}
            if self._draft.suffix == ".gif":
                palette = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
                options = {"codec": "gif", "pix_fmt_out": "pal8", "macro_block_size": 1}
                options |= {"quality": None, "output_params": ["-vf", palette]}
            self._writer = self._ffmpeg.write_frames(
                str(self._draft),
                frame.shape[1::-1],
                fps=frames_per_second,
                ffmpeg_log_level="error",
                **options,
            )
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(frame))

    def close(self) -> None:
        with self._scratch:
            if self._writer:
                self._writer.close()
                with self._draft.open("r+b") as file:
                    file.seek(-(self._draft.suffix == ".gif"), os.SEEK_END)
                    file.write(_ENDINGS[self._draft.suffix])
                with atomic.replacing(self._path, _own_video) as written:
                    shutil.copyfile(self._draft, written)


def _own_video(path: Path) -> list[Path]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 32))
        return [path] if file.read().endswith(tuple(_ENDINGS.values())) else []


class Window:
    def __init__(self) -> None:
        screens = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
        if sys.platform == "linux" and not any(map(os.environ.get, screens)):
            raise UsageError("--render needs a screen, and there is none. Use --video=FILE.mp4.")
        self._pygame = import_extra("pygame", "--render", "video")
        self._clock = self._pygame.time.Clock()
        self._screen: Any = None

    def __call__(self, frame: np.ndarray, frames_per_second: float) -> None:
        pygame = self._pygame
        image = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        image = pygame.transform.scale_by(image, max(1, 640 // max(frame.shape)))
        if self._screen is None:
            self._screen = pygame.display.set_mode(image.get_size())
            pygame.display.set_caption("tfrl")
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        self._screen.blit(image, (0, 0))
        pygame.display.flip()
        self._clock.tick(frames_per_second)

    def close(self) -> None:
        self._pygame.display.quit()
