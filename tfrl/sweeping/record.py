"""`sweep.json`: what a sweep was asked to do, and how far it has come."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tfrl.common.errors import RunError, UsageError, check_format
from tfrl.config.files import Layer
from tfrl.storage import atomic
from tfrl.sweeping.space import Space
from tfrl.training.config import SCHEMA
from tfrl.training.plan import Plan
from tfrl.training.resolve import plan_run

FORMAT_VERSION = 1
FILE = "sweep.json"
FINISHED, PRUNED, STOPPED, FAILED = "finished", "pruned", "stopped", "failed"


@dataclasses.dataclass
class Sweep:
    file_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    flag_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    agents: list[str] = dataclasses.field(default_factory=list)
    envs: list[str] = dataclasses.field(default_factory=list)
    seeds: list[int] = dataclasses.field(default_factory=list)
    # Only for a search.
    space: Space = dataclasses.field(default_factory=dict)
    trials: int = 20
    prune: bool = True
    final_seeds: list[int] = dataclasses.field(default_factory=list)
    candidates: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # How each run ended, by its folder's name.
    outcomes: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Sweep | None":
        if not (folder / FILE).is_file():
            return None
        try:
            stored = json.loads((folder / FILE).read_bytes())
            check_format(str(folder / FILE), stored.pop("format_version"), FORMAT_VERSION)
            return cls(**stored)
        except UsageError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UsageError(
                f"{folder / FILE} is damaged ({error!r}). Undo the edit, or resume each run "
                "with tfrl.train."
            ) from None

    def write(self, folder: Path) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}, indent=1)
        try:
            atomic.write_file(folder / FILE, text.encode())
        except OSError as error:
            raise RunError(
                f"The sweep could not be written: {error}. Mend it, then resume."
            ) from None

    def plan(self, **own: Any) -> Plan:
        """What `train` would resolve, given the sweep's settings and one run's `own`."""
        return plan_run(self.flag_settings | own, Layer(SCHEMA.parse_all(self.file_settings)))

    def is_given(self, name: str) -> bool:
        return (self.file_settings | self.flag_settings).get(name) is not None
