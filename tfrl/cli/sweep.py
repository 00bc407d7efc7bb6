"""Trains agents x environments x seeds side by side, or searches for settings.

  python -m tfrl.sweep --agents=ddpg,sac --envs=Pendulum --seeds=1,2,3
  python -m tfrl.sweep --agent=dqn --env=CartPole --search=search.yaml

Each run is an ordinary run folder. The flags of train apply to all of them.
"""

import contextlib
import os
from pathlib import Path

from tfrl.cli.command import Command, Flags
from tfrl.cli.setting_flags import add_setting_flags
from tfrl.common.errors import UsageError
from tfrl.common.terminal import command_line, say
from tfrl.config.values import positive_count
from tfrl.distributed.cluster import Tasks, connected
from tfrl.storage.folder import RunFolder
from tfrl.sweeping.runner import Interrupted, Runner
from tfrl.sweeping.strategies import WINNER_CONFIG, WINNER_FOLDER, Grid, Search
from tfrl.sweeping.sweep import Sweep, requested_sweep
from tfrl.training.signals import StopSignals


def run(given: Flags) -> int:
    named = Path(given["logdir"]).expanduser() if given.get("logdir") else None
    sweep = requested_sweep(given, _stored_sweep(named, given.get("resume", False)))
    parallel = positive_count("parallel", given["parallel"]) if "parallel" in given else None
    study = Search(sweep) if sweep.space else Grid(sweep)
    is_whole = False
    with (
        connected(given.get("address"), "A sweep") as ray,
        (RunFolder(named) if named else RunFolder.new("sweep")).claimed() as folder,
        StopSignals() as signals,
        contextlib.suppress(Interrupted),
    ):
        signals.defer()
        sweep.write(folder.path)
        say(f"Sweeping in {folder.path}")
        is_whole = study.run(Runner(sweep, folder.path, Tasks(ray), parallel, signals, say))

    if not is_whole:
        flags = [f"--{name}={given[name]}" for name in ("address", "parallel") if name in given]
        _suggest("Resume: ", "sweep", "--resume", f"--logdir={folder.path}", *flags)
    if signals.received:
        return 128 + signals.received
    _suggest("Compare:", "report", folder.path / (WINNER_FOLDER if sweep.space else ""))
    if sweep.space:
        _suggest("Train:  ", "train", f"--config={folder.path / WINNER_CONFIG}")
    return 0 if is_whole else 1


def _stored_sweep(folder: Path | None, resume: bool) -> Sweep | None:
    if folder is None:
        if resume:
            raise UsageError("--resume needs the --logdir of the sweep to continue.")
        return None
    stored = Sweep.read(folder)
    if stored and not resume:
        raise UsageError(
            f"{folder} already holds a sweep. Add --resume to continue it, or choose another "
            "--logdir."
        )
    if not stored and folder.is_dir() and any(name[0] != "." for name in os.listdir(folder)):
        raise UsageError(f"{folder} is not empty, and holds no sweep. Choose another --logdir.")
    return stored


def _suggest(label: str, name: str, *arguments: object) -> None:
    print(f"  {label}", command_line("python", "-m", f"tfrl.{name}", *arguments))


COMMAND = Command("sweep", __doc__, run)
COMMAND.flag("agents", "Agents, with commas between them.", "LIST")
COMMAND.flag("envs", "Environments, likewise.", "LIST")
COMMAND.flag("seeds", "Seeds, likewise. Default: 1,2,3, and for a search 1.", "LIST")
COMMAND.flag("logdir", "The sweep's folder. Default: a new one under runs/.", "FOLDER")
COMMAND.flag("config", "A YAML file of settings for every run.", "FILE")
COMMAND.switch("resume", "Continue the sweep in --logdir, or start it if there is none.")
COMMAND.flag("address", "Join this Ray cluster. Default: start one on loopback.", "HOST:PORT")
COMMAND.flag("parallel", "Most runs at once. Default: as many as the cores hold.", "COUNT")
COMMAND.heading("Search")
COMMAND.flag("search", "A YAML file with a list or a range for each setting to search.", "FILE")
COMMAND.flag("trials", "Candidates to try, each on every seed.", str(Sweep.trials))
COMMAND.switch("prune", "Stop a candidate that falls behind the median. On by default.")
COMMAND.flag("final_seeds", "For the winner. Default: the three after --seeds.", "LIST")
add_setting_flags(COMMAND, first=("steps",))
