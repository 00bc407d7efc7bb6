"""What benchmark.py runs, in tfrl's settings and in those of its peers."""

import itertools
from typing import Any, NamedTuple


class Workload(NamedTuple):
    """The same networks, batch, environments and updates per cycle for every library."""

    agent: str
    env: str
    hidden_sizes: tuple[int, ...]
    batch_size: int
    num_envs: int
    updates_per_cycle: int  # For PPO, the epochs.
    rollout_steps: int = 0  # Only for PPO.
    our_env: str = ""  # The form in which tfrl gets the task, unless that is plain copies.
    peers: tuple[str, ...] = ("SB3", "SBX")
    keeps_defaults: bool = False  # Of layer norm and weight decay.
    beside: str = ""  # Another workload, on which tfrl is its own rival.

    @property
    def is_atari(self) -> bool:
        return "NoFrameskip" in self.env

    @property
    def warmup_steps(self) -> int:
        return 208

    @property
    def timed_from(self) -> int:
        """By this step every library has compiled its update."""
        return 2 * self.rollout or self.warmup_steps + 4 * max(self.num_envs, 8)

    @property
    def rollout(self) -> int:
        return self.rollout_steps * self.num_envs

    def flags(self) -> dict[str, Any]:
        """The peers have none of the extras that tfrl's presets switch on, so they are off."""
        flags: dict[str, Any] = dict(
            agent=self.agent,
            env=self.our_env or self.env,
            hidden_sizes=",".join(map(str, self.hidden_sizes)),
            batch_size=self.batch_size,
            num_envs=self.num_envs,
            activation="relu",
            l2=0,
            reward_scale=1,
            final_learning_rate_fraction=1,
        )
        if not self.keeps_defaults:
            flags |= dict(layer_norm=False, weight_decay=0)
        if self.rollout:
            flags |= dict(
                rollout_steps=self.rollout_steps, epochs=self.updates_per_cycle, activation="tanh"
            )
        else:
            flags |= dict(
                updates_per_step=self.updates_per_cycle / self.num_envs,
                updates_per_cycle=self.updates_per_cycle,
                warmup_steps=self.warmup_steps,
                replay_capacity=20_000,
                n_step=1,
            )
        if self.agent == "dqn":
            flags |= dict(epsilon_decay_steps=1, loss="huber", target_period_updates=500)
            flags |= dict(advantage_learning=0)
        return flags if self.is_atari else flags | dict(normalize_observations=False)

    def peer_job(self) -> dict[str, Any]:
        settings: dict[str, Any] = dict(
            learning_rate=2.5e-4 if self.is_atari else 1e-3, batch_size=self.batch_size
        )
        if self.rollout:
            settings |= dict(n_steps=self.rollout_steps, n_epochs=self.updates_per_cycle)
        else:
            settings |= dict(
                train_freq=1,
                gradient_steps=self.updates_per_cycle,
                learning_starts=self.warmup_steps,
                buffer_size=20_000,
            )
        if not self.is_atari:  # Both default to the Nature network.
            settings["policy_kwargs"] = {"net_arch": list(self.hidden_sizes)}
        if self.agent == "ddpg":
            settings["noise_sigma"] = 0.2
        if self.agent == "dqn":
            period = 500 * self.num_envs // self.updates_per_cycle
            settings |= dict(exploration_fraction=1e-9, target_update_interval=period)
        return dict(agent=self.agent, env=self.env, num_envs=self.num_envs, settings=settings)

    def flops_per_step(self) -> float:
        """Of the matrix products and convolutions in ddpg's updates on Pendulum, or dqn's on Pong.

        A backward pass costs one forward pass for the weights and one for the inputs, except that
        nothing needs the gradient of an observation.
        """
        if self.is_atari:
            first = 20 * 20 * 32 * 8 * 8 * 4
            whole = first + 9 * 9 * 64 * 4 * 4 * 32 + 7 * 7 * 64 * 3 * 3 * 64 + 3136 * 512 + 512 * 6
            multiply_adds = 4 * whole - first  # The target, then forward and backward.
        else:
            sizes = (4, *self.hidden_sizes, 1)
            whole = sum(before * after for before, after in itertools.pairwise(sizes))
            # Two targets; each network forward and backward; the critic forward and to its input.
            multiply_adds = (2 + 3 + 3 + 2) * whole
        return 2 * multiply_adds * self.batch_size * self.updates_per_cycle / self.num_envs


def _ppo(copies: int, our_env: str = "", **changes: Any) -> Workload:
    batch_size, epochs, steps = (256, 10, 128) if copies == 16 else (2_048, 4, 32)
    sizes = (64, 64), batch_size, copies, epochs, steps
    return Workload("ppo", "CartPole-v1", *sizes, our_env, ("Rejax",))._replace(**changes)


WORKLOADS = {
    "ddpg-small": Workload("ddpg", "Pendulum-v1", (64, 64), 64, 16, 16),
    "ddpg-single": Workload("ddpg", "Pendulum-v1", (64, 64), 64, 1, 1),
    "ddpg-large": Workload("ddpg", "Pendulum-v1", (256, 256), 256, 16, 16),
    "sac-large": Workload("sac", "Pendulum-v1", (256, 256), 256, 16, 16),
    "dqn-small": Workload("dqn", "CartPole-v1", (64, 64), 64, 16, 8),
    "dqn-pong": Workload("dqn", "PongNoFrameskip-v4", (512,), 32, 8, 2),
    "ppo": _ppo(16, peers=("SB3", "SBX", "Rejax")),
    "ppo-1024": _ppo(1_024),
    "ppo-vector-1024": _ppo(1_024, "cheap_envs:carts_1024"),
    "ppo-vector-10240": _ppo(10_240, "cheap_envs:carts_10240", peers=(), beside="ppo-vector-1024"),
    "ppo-graph": _ppo(16, "GraphCartPole"),
    "ppo-graph-1024": _ppo(1_024, "GraphCartPole"),
    "ppo-graph-10240": _ppo(10_240, "GraphCartPole", peers=(), beside="ppo-graph-1024"),
}
for _name in ("ddpg-large", "sac-large"):
    WORKLOADS[f"{_name}-defaults"] = WORKLOADS[_name]._replace(
        peers=(), keeps_defaults=True, beside=_name
    )
# Acting, checking, storing and logging alone: the run ends before its first update.
OWN_TIME = _ppo(256, "cheap_envs:Idle", rollout_steps=4_096)


class Task(NamedTuple):
    """A score to reach: tfrl on its defaults, the peers on rl-baselines3-zoo's tuned settings."""

    agent: str
    env: str
    goal: float
    steps: int
    eval_every_steps: int  # The peers', more often than tfrl's so that they never wait for one.
    settings: dict[str, Any]
    matched: Workload | None = None  # If given, all get its settings and the same evaluations.

    @property
    def peers(self) -> tuple[str, ...]:
        return self.matched.peers if self.matched else ("SB3", "SBX")

    def flags(self) -> dict[str, Any]:
        flags = dict(agent=self.agent, env=self.env, stop_at_return=self.goal)
        if not self.matched:
            return flags
        schedule = dict(steps=self.steps, eval_every_steps=self.eval_every_steps, eval_episodes=10)
        return flags | self.matched.flags() | schedule | dict(baseline="none")

    def peer_job(self) -> dict[str, Any]:
        job = self._asdict() | dict(num_envs=1, matched=None)
        return job | self.matched.peer_job() if self.matched else job


TASKS = {
    "GraphCartPole": Task("ppo", "CartPole-v1", 475, 500_000, 4_096, {}, WORKLOADS["ppo-graph"]),
    "Pendulum": Task(
        "ddpg",
        "Pendulum-v1",
        -200,
        20_000,
        500,
        dict(
            learning_rate=1e-3,
            gamma=0.98,
            buffer_size=200_000,
            learning_starts=10_000,
            noise_sigma=0.1,
            train_freq=1,
            gradient_steps=1,
            policy_kwargs={"net_arch": [400, 300]},
        ),
    ),
    "CartPole": Task(
        "dqn",
        "CartPole-v1",
        475,
        50_000,
        2_000,
        dict(
            learning_rate=2.3e-3,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1_000,
            target_update_interval=10,
            train_freq=256,
            gradient_steps=128,
            exploration_fraction=0.16,
            exploration_final_eps=0.04,
            policy_kwargs={"net_arch": [256, 256]},
        ),
    ),
    "LunarLander": Task(
        "dqn",
        "LunarLander-v3",
        200,
        100_000,
        5_000,
        dict(
            learning_rate=6.3e-4,
            batch_size=128,
            buffer_size=50_000,
            learning_starts=0,
            target_update_interval=250,
            train_freq=4,
            gradient_steps=4,
            exploration_fraction=0.12,
            exploration_final_eps=0.1,
            policy_kwargs={"net_arch": [256, 256]},
        ),
    ),
}
