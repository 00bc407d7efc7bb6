"""Writes the policy that a run delivered, or that of its newest checkpoint.

python -m tfrl.export --logdir=runs/my-run --output=policy
python -m tfrl.export --logdir=runs/my-run --output=policy.onnx
"""

import tempfile
from pathlib import Path
from typing import Any

from tfrl.backend.devices import open_device
from tfrl.cli.command import Command, Flags, required
from tfrl.common.errors import RunError, UsageError, suggestion
from tfrl.storage import atomic, exports, portable
from tfrl.storage.folder import RunFolder, find_weights
from tfrl.training.plan import Plan
from tfrl.training.startup import stored_policy
from tfrl.training.stored_plans import plan_stored_agent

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
    weights, path = find_weights(logdir), output.resolve()
    own_files = exports.own_files if kind == "savedmodel" else portable.own_file
    atomic.refuse_unless_own(path, own_files, "a tfrl export")
    try:
        if isinstance(weights, Path):
            step = exports.read_record(weights)["step"]
            if kind == "savedmodel":
                exports.copy_export(weights, path)
            else:
                portable.convert(weights, path, kind)
        else:
            step = weights["agent"]["steps"]
            plan = plan_stored_agent(weights["plan"], logdir, torso=given.get("torso"))
            summary = RunFolder(logdir).summary() or {}
            if summary.get("decision") and summary["delivered_step"] == step:
                weights["plan"]["record"]["decision"] = summary["decision"]
            _from_a_checkpoint(weights, plan, path, kind)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error}.") from None
    print(f"Wrote the policy of step {step:,} to {output}")


def _from_a_checkpoint(state: dict[str, Any], plan: Plan, path: Path, kind: str) -> None:
    policy = stored_policy(state, plan, open_device("cpu"))
    record = state["plan"]["record"] | {"step": state["agent"]["steps"]}
    if kind == "savedmodel":
        exports.write_saved_model(policy, path, record)
        return
    with tempfile.TemporaryDirectory() as scratch:  # Lite has no float64 arithmetic.
        exports.write_saved_model(policy, Path(scratch, "model"), record, only_float32=True)
        portable.convert(Path(scratch, "model"), path, kind)


COMMAND = Command("export", __doc__, run)
COMMAND.flag("logdir", "A run, one of its checkpoints, or a saved agent.", "FOLDER")
COMMAND.flag("output", "The folder, or for tflite and onnx the file, to write.", "PATH")
COMMAND.flag(
    "format", "savedmodel, tflite or onnx. Default: by the name of --output.", "savedmodel"
)
COMMAND.flag("torso", "Stands in for the recorded torso.", "MODULE:NAME")
