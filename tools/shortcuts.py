"""Times each shortcut in tfrl/backend against the plain way, for docs/reference/speed.md.

    python tools/shortcuts.py [bundles reuse adam calls loading images importing]

Times are of the CPU, on one thread. Run it again after upgrading TensorFlow.
"""

import contextlib
import functools
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
from common import print_header, print_row, run
from gymnasium import spaces

import tfrl

VECTOR = spaces.Box(-1, 1, (3,))
PICTURE = spaces.Box(0, 255, (4, 84, 84), np.uint8)
_IMPORT = """
from tfrl.backend import hosting
hosting.owns_the_process = {}
from tfrl.backend import tf
"""


def seconds_of(function: Callable[[], object], calls: int = 1) -> float:
    began = time.process_time()
    for _ in range(calls):
        function()
    return (time.process_time() - began) / calls


def compare(what: str, ours: Callable[[], object], plain: Callable[[], object], calls: int) -> None:
    """They take turns, after a call that may compile."""
    ours(), plain()
    rounds = [(seconds_of(ours, calls), seconds_of(plain, calls)) for _ in range(7)]
    print_row((f"{what}, ms", *(f"{median(x) * 1e3:.3f}" for x in zip(*rounds, strict=True))))


def agent_for(name: str, observations: spaces.Box = VECTOR, **settings: Any) -> tfrl.Agent:
    actions = spaces.Discrete(2) if name == "dqn" else spaces.Box(-1, 1, (1,))
    usual = dict(device="cpu", threads=1, warmup_steps=0, replay_capacity=100, progress=False)
    agent = tfrl.Agent(name, observations, actions, **usual | settings)
    for _ in range(8):
        seen = observations.sample()
        agent.observe(seen, actions.sample(), 1.0, seen, terminated=True, learn=False)
    return agent


def plain_if(is_plain: bool, target: str, replacement: Any) -> Any:
    return mock.patch(f"tfrl.{target}", replacement) if is_plain else contextlib.nullcontext()


def unshared(is_plain: bool = True) -> Any:
    return plain_if(is_plain, "backend.calls._shared_code", lambda traced: traced.inference_fn)


def bundles() -> None:
    for name in ("dqn", "ddpg", "sac"):
        updates, seconds = {}, {False: [], True: []}
        for is_plain in (False, True) * 3:
            with plain_if(is_plain, "backend.optimizers._MOST_ELEMENTS", 0), unshared():
                updates[is_plain] = functools.partial(agent_for(name).learn, 16)
                seconds[is_plain].append(seconds_of(updates[is_plain]))
        print_row((f"Bundles: compiling {name}, s", *(f"{min(x):.2f}" for x in seconds.values())))
        compare(f"Bundles: 16 updates of {name}", *updates.values(), calls=10)


def reuse() -> None:
    costs, seeds = [], iter(range(100))
    agent_for("ddpg").learn(16)
    for is_plain in (False, True):
        with unshared(is_plain):
            costs.append(seconds_of(lambda: agent_for("ddpg", seed=next(seeds)).learn(16), 4))
    print_row(("Shared code: one more seed of ddpg, s", *(f"{x:.1f}" for x in costs)))


def adam() -> None:
    from tfrl.backend import keras

    for name, observations in (("vectors", VECTOR), ("pictures", PICTURE)):
        ours = agent_for("dqn", observations, execution="graph")
        with plain_if(True, "algorithms.shared.optimization.OneKernelAdam", keras.optimizers.Adam):
            plain = agent_for("dqn", observations, execution="graph")
        compare(f"One kernel for Adam: dqn on {name}", ours.learn, plain.learn, calls=4)


def calls() -> None:
    from tfrl.backend import tf

    def public(function: Any, specs: list[Any], execution: str) -> Any:
        return tf.function(function, jit_compile=True, autograph=False).get_concrete_function(
            *specs
        )

    ours, plain = agent_for("dqn"), agent_for("dqn")
    with plain_if(True, "backend.calls.compiled", public):
        plain.learn(1)
    compare("Direct calls: an update of dqn", lambda: ours.learn(1), lambda: plain.learn(1), 100)


def loading() -> None:
    from tfrl.backend import tf
    from tfrl.backend.calls import Signature

    def eager(path: str, device: Any) -> dict[str, Signature]:
        signatures = tf.saved_model.load(path).signatures
        return {name: Signature.of(one, device) for name, one in signatures.items()}

    with tempfile.TemporaryDirectory() as folder:
        agent_for("ddpg").export(path := Path(folder, "policy"))
        ours = tfrl.load(path)
        with plain_if(True, "backend.saved_models._in_a_session", eager):
            plain = tfrl.load(path)
    seen = VECTOR.sample()
    compare("A session: one action", lambda: ours.act(seen), lambda: plain.act(seen), 300)


def images() -> None:
    with tempfile.TemporaryDirectory() as folder:
        agent_for("dqn", PICTURE).export(path := Path(folder, "policy"))
        ours = tfrl.load(path)
        with plain_if(True, "backend.libraries.build_flags.IsMklEnabled", lambda: False):
            plain = tfrl.load(path)
    seen = PICTURE.sample()
    compare("A lone picture doubled", lambda: ours.act(seen), lambda: plain.act(seen), 5)


def importing() -> None:
    def seconds(is_a_command: bool) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run([sys.executable, "-c", _IMPORT.format(is_a_command)])
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    print_row(("A command's import of TensorFlow, s", *(f"{seconds(x):.1f}" for x in (1, 0))))


if __name__ == "__main__":
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # As a run on pictures sets it.
    checks = {x.__name__: x for x in (reuse, bundles, adam, calls, loading, images, importing)}
    print_header("Shortcut", "With it", "Without")
    for name in sys.argv[1:] or checks:
        checks[name]()
