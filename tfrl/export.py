"""Writes a model from a run's newest checkpoint.

python -m tfrl.export --logdir=runs/my-run --output=policy
python -m tfrl.export --logdir=runs/my-run --output=policy.tflite --format=tflite
"""

from pathlib import Path

from tfrl.cli.command import Command, Flags, required
from tfrl.errors import RunError, UsageError, suggestion
from tfrl.plan import Plan
from tfrl.runs import atomic, models
from tfrl.runs.weights import find_weights
from tfrl.trainee import Trainee

_FORMATS = ("savedmodel", "tflite")


def run(given: Flags) -> None:
    logdir = Path(required(given, "logdir", "runs/my-run")).expanduser()
    output = Path(required(given, "output", "policy")).expanduser()
    kind = given.get("format", "tflite" if output.suffix == ".tflite" else "savedmodel").lower()
    if kind not in _FORMATS:
        hint = suggestion(kind, _FORMATS) or f" Choose from: {', '.join(_FORMATS)}."
        raise UsageError(f"Unknown format '{kind}'.{hint}")
    if kind == "tflite" and output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, such as policy.tflite.")
    weights, target = find_weights(logdir), output.resolve()
    if kind == "tflite":
        atomic.refuse_unless_own(target, atomic.file_if(models.is_own_lite), "a tfrl export")
    else:
        atomic.refuse_unless_own(target, models.own_files, "a tfrl export")
    try:
        if isinstance(weights, Path):
            step = _convert(weights, target, kind)
        else:
            step = _export(weights, target, kind, given.get("torso"))
    except OSError as error:
        raise RunError(f"Cannot write {output}: {error}.") from None
    print(f"Wrote the policy of step {step:,} to {output}")


def _convert(model: Path, output: Path, kind: str) -> int:
    step = models.read_record(model)["step"]
    if kind == "tflite":
        from tfrl.runs.exporter import convert_to_lite

        convert_to_lite(model, output)
    else:
        models.copy_export(model, output)
    return step


def _export(state: dict, output: Path, kind: str, torso: str | None) -> int:
    plan = Plan.from_description(state["plan"], device="cpu", **({"torso": torso} if torso else {}))
    agent = Trainee(plan, state).agent
    from tfrl.runs.exporter import write_lite, write_saved_model

    if kind == "tflite":
        write_lite(agent.learner, output)
    else:
        write_saved_model(agent.learner, output, state["plan"]["record"] | {"step": agent.steps})
    return agent.steps


COMMAND = Command("export", __doc__, run)
COMMAND.flag("logdir", "A run, one of its checkpoints, or a saved agent.", "FOLDER")
COMMAND.flag("output", "The folder, or for tflite the file, to write.", "PATH")
COMMAND.flag("format", "savedmodel or tflite. Default: by the name of --output.", "savedmodel")
COMMAND.flag("torso", "Stands in for a torso that was a closure.", "MODULE:NAME")

if __name__ == "__main__":
    COMMAND.main()
