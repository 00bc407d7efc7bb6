"""Writes tiny runs in today's formats, which the tests of every later release must open.

python tools/store_fixtures.py tests/stored/VERSION
"""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import command
from gymnasium import spaces

import tfrl

_TINY = dict(warmup_steps=16, batch_size=4, hidden_sizes=(4, 4), execution="graph", threads=1)
_RUNS = {
    "ddpg": dict(env="Pendulum", batch_norm=True, action_layer=2),
    "sac": dict(env="Pendulum", layer_norm=True),
    "rainbow": dict(env="CartPole", atoms=5),
    "bayes_dqn": dict(env="CartPole", samples=2, members=2, prior_scale=1, mask_probability=0.5),
}


def main(folder: Path) -> None:
    for name, settings in _RUNS.items():
        sizes = dict(steps=64, num_envs=2, eval_episodes=1)
        run = tfrl.fit(name, logdir=folder / f"run-{name}", **sizes, **settings, **_TINY)
        batch = np.full((1, *run.policy.observation_space.shape), 0.05)
        outputs = run.policy.predict(batch) | {"observation": batch}
        outputs.pop("novelty", None)  # A rank can flip on another machine's last bit.
        expected = {output: values.tolist() for output, values in outputs.items()}
        (run.logdir / "expected.json").write_text(json.dumps(expected))
        (run.logdir / ".lock").unlink(missing_ok=True)

    images = spaces.Box(0, 255, (2, 5, 5), np.uint8, seed=0)
    settings = dict(torso="mlp", replay_capacity=20, learning_rate=0.01)
    agent = tfrl.Agent("nstep_dqn", images, spaces.Discrete(2), **settings, **_TINY)
    for step in range(12):
        agent.observe(images.sample(), step % 2, 1.0, images.sample(), terminated=True)
    agent.save(folder / "agent")

    space = Path(__file__).parent.parent / "configs" / "search" / "dqn.yaml"
    flags = dict(agent="dqn", env="CartPole", steps=32, search=space, trials=1, final_seeds=2)
    subprocess.run(command("sweep", logdir=folder / "sweep", **flags), check=True)
    # The runs above cover a run's formats; a sweep itself reads only its runs' evaluations.
    for path in sorted((folder / "sweep").rglob("*"), reverse=True):
        if path.name not in ("sweep.json", "evaluations.csv"):
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
