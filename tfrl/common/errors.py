"""The two ways in which tfrl fails, and the wording that they share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix; a command exits with status 2."""


class WeightsDoNotFit(UsageError):
    pass


class RunError(RuntimeError):
    """A failure while running, such as a broken environment; a command exits with status 1."""


class Diverged(RunError):
    def __init__(self, step: int, symptom: str, env: str = "") -> None:
        super().__init__(step, symptom, env)

    def __str__(self) -> str:
        step, symptom, env = self.args
        return (
            f"Learning diverged at step {step}{env and f' on {env}'}: {symptom}. Try a lower "
            "learning_rate, a reward_scale, normalize_observations or clip_gradient_norm."
        )


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the nearest of `known`, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def how_to_install(extra: str) -> str:
    return (
        f'In a clone of tfrl, run pip install ".[{extra}]". Without one, install "WHEEL[{extra}]" '
        f'or "tfrl[{extra}] @ git+URL".'
    )


def missing_extra(purpose: str, extra: str) -> UsageError:
    return UsageError(f"{purpose} needs the '{extra}' extra. {how_to_install(extra)}")


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error


def check_format(what: str, found: object, supported: int) -> None:
    """Refuses a stored file that a later release wrote."""
    if not isinstance(found, int) or found > supported:
        raise UsageError(
            f"{what} has format version {found}, but this tfrl reads up to {supported}. "
            "Upgrade tfrl."
        )
