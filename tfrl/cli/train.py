"""Trains an agent, evaluating, exporting and checkpointing as it goes.

python -m tfrl.train --agent=ddpg --env=Pendulum
python -m tfrl.train --agent=auto --env=my_code:MyEnv --time_budget=3m
python -m tfrl.train --logdir=runs/my-run --resume
"""

from tfrl.automl.start import train_or_race
from tfrl.backend import hosting
from tfrl.cli.command import Command, Flags
from tfrl.cli.setting_flags import add_setting_flags, settings_among
from tfrl.common import clock
from tfrl.common.process import process_age
from tfrl.common.terminal import command_line
from tfrl.evaluation.verdict import verdict
from tfrl.training.signals import StopSignals


def run(given: Flags) -> int:
    with StopSignals() as signals:
        _train(given, signals)
    return 128 + signals.received if signals.received else 0


def _train(given: Flags, signals: StopSignals) -> None:
    where = given.get("config"), given.get("logdir"), given.get("resume", False)
    began = clock.now() - (process_age() if hosting.owns_the_process else 0)
    result = train_or_race(
        settings_among(given),
        *where,
        signals,
        progress=True,
        address=given.get("address"),
        began=began,
    )
    logdir, config, summary = result
    print("\n".join(verdict(summary)))
    print("  Inspect: ", command_line("tensorboard", f"--logdir={logdir}"))
    verb = "evaluate" if config.env else "serve"
    print(
        f"  {verb.title()}:".ljust(11),
        command_line("python", "-m", f"tfrl.{verb}", f"--model={logdir}"),
    )
    if not result.is_finished:
        flags = [
            f"--logdir={logdir}",
            *[f"--address={given.get('address')}"] * ("address" in given),
        ]
        print("  Resume:  ", command_line("python", "-m", "tfrl.train", "--resume", *flags))


COMMAND = Command("train", __doc__, run)
COMMAND.flag("logdir", "The run's folder. Default: a new one under runs/.", "FOLDER")
COMMAND.flag("config", "A YAML file of settings, such as a run's config.yaml.", "FILE")
COMMAND.switch("resume", "Continue the run in --logdir, or start it if there is none.")
COMMAND.flag("address", "A Ray cluster for --num_actors, or for auto's race.", "HOST:PORT")
add_setting_flags(COMMAND, first=("agent", "env", "steps", "time_budget", "seed"))
