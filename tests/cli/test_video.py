from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import tfrl
from tfrl.cli.watching import Video


def record(path, frames):
    video = Video(path)
    for shade in range(frames):
        video(np.full((16, 16, 3), 50 * shade, np.uint8), 10)
    video.close()


@pytest.mark.parametrize("name", ["a.mp4", "a.GIF"])
def test_a_video_replaces_an_earlier_one_and_no_other_file(name):
    path = Path(name)
    for frames in 2, 3, 0:
        record(path, frames)
    assert imageio_ffmpeg.count_frames_and_secs(path)[0] == 3
    path.write_text("holiday")
    with pytest.raises(tfrl.UsageError, match="is not a video that tfrl recorded"):
        Video(path)
    assert [(one, one.read_text()) for one in Path().iterdir()] == [(path, "holiday")]
