"""Runs tfrl's compiled cycles on a machine that has only JAX, such as one with a GPU.

    python tools/xla_replay.py write runs/xla      # Needs tfrl, and uses the CPU.
    python tools/xla_replay.py replay runs/xla     # Needs only this file, JAX and NumPy.

Names after the folder pick programs. docs/scaling.md says what the result does and does not show.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

Arrays = dict[str, np.ndarray]

_REPLAY = dict(num_envs=8, warmup_steps=256, replay_capacity=2_000, overlap=False)
_AMOUNTS = _REPLAY | dict(env="Pendulum", updates_per_step=1, updates_per_cycle=8)
_CHOICES = _REPLAY | dict(env="CartPole", updates_per_step=1, updates_per_cycle=8)
_PONG = _REPLAY | dict(env="Pong", torso="nature", updates_per_step=0.25, updates_per_cycle=2)
_PONG |= dict(output_initializer="he")  # With zeros, nothing moves before the first reward.
_PPO = dict(agent="ppo", env="CartPole", num_envs=8, rollout_steps=32, epochs=2)
_SIZES = {
    "small": dict(hidden_sizes=(64, 64), batch_size=64),
    "large": dict(hidden_sizes=(256, 256), batch_size=256),
}
_ON_VECTORS = {
    **{agent: _AMOUNTS | dict(agent=agent) for agent in ("ddpg", "td3", "sac")},
    **{x: _CHOICES | dict(agent=x) for x in ("dqn", "rainbow", "bayes_dqn", "recurrent_dqn")},
    **{agent: dict(agent=agent, dataset="log.csv") for agent in ("bc", "iql")},
    "ppo": _PPO,
    "recurrent_ppo": _PPO | dict(recurrent="lstm"),
}
PROGRAMS = {
    **{f"{x}-{size}": _ON_VECTORS[x] | _SIZES[size] for x in _ON_VECTORS for size in _SIZES},
    # A whole rollout and its update.
    "ppo-graph-small": _PPO | _SIZES["small"] | dict(env="GraphCartPole"),
    "ppo-graph-large": _PPO | dict(env="GraphCartPole", num_envs=1_024, batch_size=2_048),
    "dqn-nature": _PONG | dict(agent="dqn"),
    "dqn-nature-bfloat16": _PONG | dict(agent="dqn", mixed_precision=True),
    "rainbow-nature": _PONG | dict(agent="rainbow"),
    "ppo-nature": _PPO | dict(env="Pong", torso="nature", rollout_steps=8, epochs=1, batch_size=32),
}
# Of each variable, so that a file stays small. A prime, so that no two rows of a kernel repeat.
KEPT_ELEMENTS = 2_039
_CYCLES_BEFORE = 4  # By then the optimiser has moments, and the targets lag.


class Recording(NamedTuple):
    """The program takes the packed input and then `arguments`.

    It returns the packed output, and then the new value of each variable that it writes.
    """

    hlo: bytes
    words: np.ndarray
    arguments: list[np.ndarray]
    variables: dict[int, np.ndarray]  # By their place in `arguments`: a `sample` of each new value.
    outputs: Arrays  # In the order in which they are packed.

    def save(self, path: Path) -> None:
        contents = {
            "shapes": [one.shape for one in self.arguments],
            "variables": list(self.variables),
            "outputs": list(self.outputs),
        }
        np.savez_compressed(
            path,
            contents=json.dumps(contents),
            hlo=np.frombuffer(self.hlo, np.uint8),
            words=self.words,
            **{f"argument {i}": x.ravel()[:KEPT_ELEMENTS] for i, x in enumerate(self.arguments)},
            **{f"variable {index}": values for index, values in self.variables.items()},
            **{f"output {name}": values for name, values in self.outputs.items()},
        )

    @classmethod
    def load(cls, path: Path) -> "Recording":
        with np.load(path) as stored:
            contents = json.loads(stored["contents"].item())
            return cls(
                stored["hlo"].tobytes(),
                stored["words"],
                [np.resize(stored[f"argument {i}"], x) for i, x in enumerate(contents["shapes"])],
                {index: stored[f"variable {index}"] for index in contents["variables"]},
                {name: stored[f"output {name}"] for name in contents["outputs"]},
            )

    def errors(self, words: np.ndarray, *variables: np.ndarray) -> dict[str, float]:
        """Of another device's results: for each output, and for the change in each variable."""
        errors, start = {}, 0
        for name, expected in self.outputs.items():
            found = np.ndarray(expected.shape, expected.dtype, words, start)
            errors[name] = relative_error(found, expected, np.zeros_like(expected))
            start += expected.nbytes
        for (index, expected), found in zip(self.variables.items(), variables, strict=True):
            before = sample(self.arguments[index])
            errors[f"variable {index} {found.shape}"] = relative_error(
                sample(found), expected, before
            )
        return errors


def sample(array: np.ndarray) -> np.ndarray:
    count = min(array.size, KEPT_ELEMENTS)
    return array.ravel()[np.linspace(0, array.size - 1, count).astype(int)]


def relative_error(found: np.ndarray, expected: np.ndarray, before: np.ndarray) -> float:
    """Against the change from `before`, since a weight that never moved would look right."""
    found, expected, before = (np.float64(one) for one in (found, expected, before))
    rounding = 1e-4 * np.linalg.norm(expected) + 1e-12
    error = np.linalg.norm(found - expected) / (np.linalg.norm(expected - before) + rounding)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


class _Recorded(Exception):
    """Ends the run, and carries its recording."""


def record(settings: dict[str, Any]) -> Recording:
    """Trains until a cycle has learnt a few times, and records its next call."""
    import tfrl
    from tfrl.backend import calls, packing, tf

    compiled, by_handle = calls.compiled, {}

    def noted(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        variable = create(**options)
        by_handle[id(variable.handle)] = variable
        return variable

    def watched(function: Callable[..., Any], specs: list[Any], execution: str) -> Any:
        with mock.patch.object(packing, "Packing", wraps=packing.Packing) as made:
            call = compiled(function, specs, execution)
        if not made.called or "metrics" not in made.call_args.args[0]:
            return call
        layout, cycles = packing.Packing(*made.call_args.args, **made.call_args.kwargs), 0

        def counted(words: tf.Tensor) -> tf.Tensor:
            nonlocal cycles
            if (cycles := cycles + 1) > _CYCLES_BEFORE:
                raise _Recorded(
                    _record_call(
                        function, words, by_handle, lambda: layout.read(call(words).numpy())
                    )
                )
            return call(words)

        return counted

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.object(calls, "compiled", watched),
        # A GPU gets none of the forms that suit only a CPU.
        mock.patch("tfrl.agents.cycle.for_cpu_xla", contextlib.nullcontext),
        tf.variable_creator_scope(noted),
    ):
        _write_log(Path("log.csv"))
        try:
            tfrl.fit(**settings, device="cpu", execution="xla", logdir="run", progress=False)
        except _Recorded as recorded:
            return recorded.args[0]
    raise SystemExit(f"The run ended before its cycle number {_CYCLES_BEFORE + 1}: {settings}")


def _record_call(
    function: Callable[..., Any], words: Any, by_handle: dict[int, Any], run: Callable[[], Arrays]
) -> Recording:
    from tensorflow.compiler.xla.service.hlo_pb2 import HloModuleProto

    from tfrl.backend import tf

    traced = tf.function(function, jit_compile=True, autograph=False)
    captured = [
        by_handle.get(id(x), x) for x in traced.get_concrete_function(words).captured_inputs
    ]
    for one in captured:
        if isinstance(one, tf.Variable):  # The rest of a large one repeats what a file keeps.
            one.assign(np.resize(one.numpy().ravel()[:KEPT_ELEMENTS], one.shape))
    arguments = [np.array(one.numpy()) for one in captured]
    hlo = traced.experimental_get_compiler_ir(words)(stage="hlo_serialized")
    outputs = run()
    if not outputs["metrics"].any():
        raise SystemExit("This cycle learns nothing, so any device would seem to agree with it.")
    aliases = HloModuleProto.FromString(hlo).input_output_alias.entries
    written = sorted(one.parameter_number - 1 for one in aliases)
    after = {index: sample(np.asarray(captured[index].numpy())) for index in written}
    return Recording(hlo, words.numpy(), arguments, after, outputs)


def _write_log(path: Path) -> None:
    """For the agents that learn from one."""
    x, y, noise = np.random.default_rng(0).normal(size=(3, 2_000))
    rows = np.stack([np.arange(len(x)) // 50, x, y, x + noise, y - noise**2], axis=1)
    header = "episode,observation_0,observation_1,action,reward"
    np.savetxt(path, rows, "%g", ",", header=header, comments="")


def write(folder: Path, names: list[str]) -> None:
    # As on a GPU: no detours for oneDNN, and products without TensorFloat-32.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    from tfrl.backend import tf

    tf.config.experimental.enable_tensor_float_32_execution(False)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or PROGRAMS:
        record(PROGRAMS[name]).save(path := folder / f"{name}.npz")
        print(f"{path}: {path.stat().st_size / 1e6:.2f} MB", flush=True)


def replay_one(recording: Recording, seconds: float) -> tuple[dict[str, float], float, np.ndarray]:
    """The errors, the seconds to compile, and the median seconds in, on and out of the device."""
    import jax
    from jax.extend import backend, mlir

    device, began = jax.devices()[0], time.perf_counter()
    program = device.client.compile_and_load(
        mlir.hlo_to_stablehlo(recording.hlo), [device], backend.get_compile_options(1, 1)
    )
    compiling = time.perf_counter() - began
    # Copies, because the program writes over its variables.
    arguments = [jax.numpy.array(one, copy=True) for one in recording.arguments]
    errors, times = {}, []
    while len(times) < 4 or np.sum(times[1:]) < seconds:
        moments = [time.perf_counter()]
        words = jax.device_put(recording.words, device).block_until_ready()
        moments.append(time.perf_counter())
        packed, *variables = program.execute([words, *arguments])
        packed.block_until_ready()
        moments.append(time.perf_counter())
        packed = np.asarray(packed)
        times.append(np.diff([*moments, time.perf_counter()]))
        errors = errors or recording.errors(packed, *map(np.array, variables))
        for index, variable in zip(recording.variables, variables, strict=True):
            arguments[index] = variable
    return errors, compiling, np.median(times[1:], axis=0)


def replay(folder: Path, names: list[str], seconds: float, tolerance: float) -> bool:
    """Whether every program compiled and gave the CPU's results."""
    import jax

    jax.config.update("jax_enable_x64", True)  # Counters and seeds are int64.
    paths = [folder / f"{name}.npz" for name in names] or sorted(folder.glob("*.npz"))
    if not paths or not all(path.exists() for path in paths):
        raise SystemExit(f"{folder} lacks programs. Make them with: xla_replay.py write {folder}")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Program | Result | Worst error | In | Compiling, s | In, ms | Cycle, ms | Out, ms |")
    print("|---" * 8 + "|")
    failures = 0
    for path in paths:
        try:
            errors, compiling, times = replay_one(Recording.load(path), seconds)
        except jax.errors.JaxRuntimeError as error:
            failures += 1
            print(f"| {path.stem} | FAILS: {str(error).splitlines()[0]} |", flush=True)
            continue
        worst = max(errors, key=errors.__getitem__)
        failures += (differs := errors[worst] > tolerance)
        cells = [path.stem, "DIFFERS" if differs else "agrees", f"{errors[worst]:.1e}", worst]
        cells += [f"{compiling:.1f}", *(f"{one * 1e3:.3f}" for one in times)]
        print(f"| {' | '.join(cells)} |", flush=True)
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("half", choices=("write", "replay"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="of programs; by default all")
    parser.add_argument("--seconds", type=float, default=1, help="to time each program for")
    parser.add_argument("--tolerance", type=float, default=0.05, help="of the relative error")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"unknown: {', '.join(unknown)}. Choose from: {', '.join(PROGRAMS)}")
    if options.half == "write":
        write(options.folder, options.names)
    elif not replay(options.folder, options.names, options.seconds, options.tolerance):
        sys.exit(1)


if __name__ == "__main__":
    main()
