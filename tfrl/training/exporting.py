"""Writes a model from the last good weights of a run or a saved agent."""

import tempfile
from pathlib import Path

from tfrl.backend.devices import open_device
from tfrl.common.errors import RunError
from tfrl.storage import atomic, exports, portable
from tfrl.storage.folder import find_weights
from tfrl.training.resolve import plan_stored_agent


def export_weights(source: Path, output: Path, kind: str, torso: str | None) -> int:
    """Returns the step of the policy that it wrote."""
    weights = find_weights(source)
    is_one_file = kind != "savedmodel"
    own_files = portable.own_file if is_one_file else exports.own_files
    atomic.refuse_unless_own(output, own_files, "a tfrl export")
    try:
        if isinstance(weights, Path):
            if is_one_file:
                portable.convert(weights, output, kind)
            else:
                exports.copy_export(weights, output)
            return exports.read_record(weights)["step"]
        spec = plan_stored_agent(weights["plan"], source, torso=torso).agent
        device = open_device("cpu")
        from tfrl.agents.model import Model
        from tfrl.agents.policy import PolicyGraph

        model, step = Model(spec, device), weights["agent"]["steps"]
        model.restore(weights["agent"]["variables"], model.variables)
        policy = PolicyGraph(model, spec.interface)
        policy.calibration.restore(weights["agent"]["calibration"])
        record = weights["plan"]["record"] | {"step": step}
        if is_one_file:
            with tempfile.TemporaryDirectory() as scratch:  # Lite has no float64 arithmetic.
                exports.write_saved_model(policy, Path(scratch, "model"), record, only_float32=True)
                portable.convert(Path(scratch, "model"), output, kind)
        else:
            exports.write_saved_model(policy, output, record)
        return step
    except OSError as error:
        raise RunError(f"Cannot write {output}: {error}.") from None
