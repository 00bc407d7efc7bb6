"""Writes a model from a run's newest checkpoint.

python -m tfrl.export --logdir=runs/my-run --output=policy
python -m tfrl.export --logdir=runs/my-run --output=policy.onnx
"""

from pathlib import Path

from tfrl.cli.command import Command, Flags, required
from tfrl.common.errors import UsageError, suggestion
from tfrl.training.exporting import export_weights

_FORMATS = ("savedmodel", "tflite", "onnx")


def run(given: Flags) -> None:
    logdir = Path(required(given, "logdir", "runs/my-run")).expanduser()
    output = Path(required(given, "output", "policy")).expanduser()
    suffix = output.suffix[1:].lower()
    kind = given.get("format", suffix if suffix in _FORMATS else "savedmodel").lower()
    if kind not in _FORMATS:
        hint = suggestion(kind, _FORMATS) or f" Choose from: {', '.join(_FORMATS)}."
        raise UsageError(f"Unknown format '{kind}'.{hint}")
    if kind != "savedmodel" and output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, such as policy.{kind}.")
    step = export_weights(logdir, output.resolve(), kind, given.get("torso"))
    print(f"Wrote the policy of step {step:,} to {output}")


COMMAND = Command("export", __doc__, run)
COMMAND.flag("logdir", "A run, one of its checkpoints, or a saved agent.", "FOLDER")
COMMAND.flag("output", "The folder, or for tflite and onnx the file, to write.", "PATH")
COMMAND.flag(
    "format", "savedmodel, tflite or onnx. Default: by the name of --output.", "savedmodel"
)
COMMAND.flag("torso", "Stands in for a torso that was a closure.", "MODULE:NAME")
