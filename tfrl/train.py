"""Trains an agent, evaluating, exporting and checkpointing as it goes.

  python -m tfrl.train --agent=ddpg --env=Pendulum

A value shown below is a bare default. The agent's preset and the tuned settings for a known task
override it, then --config, then flags. The run's config.yaml records what was used.
"""

import contextlib

from tfrl.cli.command import Command, Flags
from tfrl.cli.setting_flags import add_setting_flags, settings_among
from tfrl.cli.terminal import ProgressDisplay, command_line, say
from tfrl.fitting import run_to_end
from tfrl.opening import open_experiment
from tfrl.signals import StopSignals


def run(given: Flags) -> int:
    with StopSignals() as signals:
        _train(given, signals)
    return 128 + signals.received if signals.received else 0


def _train(given: Flags, signals: StopSignals) -> None:
    where = given.get("config"), given.get("logdir"), given.get("resume", False)
    with open_experiment(settings_among(given), *where, given.get("address")) as experiment:
        config, logdir = experiment.config, experiment.folder.path
        doing = f"Resuming at step {experiment.step:,}:" if experiment.step else "Training"
        say(f"{doing} {config.agent} on {config.env} for {config.steps:,} steps, in {logdir}")
        with contextlib.closing(ProgressDisplay(experiment.step, config.steps)) as display:
            run_to_end(experiment, display, signals)

    print(f"{'Finished' if experiment.is_finished else 'Stopped'} at step {experiment.step:,}.")
    if (last := experiment.evaluation) and last["step"] == experiment.step:
        print(
            f"The last policy scores {last['mean_return']:.1f} "
            f"(standard deviation {last['std_return']:.1f}, {config.eval_episodes} episodes)."
        )
    print("  Inspect: ", command_line("tensorboard", f"--logdir={logdir}"))
    print("  Evaluate:", command_line("python", "-m", "tfrl.evaluate", f"--model={logdir}"))
    if not experiment.is_finished:
        flags = [
            f"--logdir={logdir}",
            *[f"--address={given.get('address')}"] * ("address" in given),
        ]
        print("  Resume:  ", command_line("python", "-m", "tfrl.train", "--resume", *flags))


COMMAND = Command("train", __doc__, run)
COMMAND.flag("logdir", "The run's folder. Default: a new one under runs/.", "FOLDER")
COMMAND.flag("config", "A YAML file of settings, such as a run's config.yaml.", "FILE")
COMMAND.switch("resume", "Continue the run in --logdir, or start it if there is none.")
COMMAND.flag("address", "The Ray cluster for --num_actors. Default: one on loopback.", "HOST:PORT")
add_setting_flags(COMMAND)

if __name__ == "__main__":
    COMMAND.main()
