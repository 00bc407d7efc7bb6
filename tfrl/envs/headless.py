"""Lets Gymnasium's environments draw on a machine that has no screen."""

import contextlib
import os
import sys

from tfrl.common.process import environment_variables

_WITHOUT_A_SCREEN = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "MUJOCO_GL": "egl"}


def drawing(will_draw: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context for making an environment and for rendering, which is when these are read."""
    variables = {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if will_draw and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        variables |= _WITHOUT_A_SCREEN
    return environment_variables({k: v for k, v in variables.items() if k not in os.environ})
