"""A whole run around an agent that is a few lines of NumPy, and needs no TensorFlow."""

import contextlib
import types
from pathlib import Path
from unittest import mock

import numpy as np
import toys

from tfrl.algorithms.declaration import Acted
from tfrl.common.arrays import Field
from tfrl.envs.workers import open_envs
from tfrl.evaluation.episodes import Evaluator
from tfrl.experience.rewards import Rewards
from tfrl.experience.store import Store
from tfrl.spaces import masks
from tfrl.storage.folder import RunFolder
from tfrl.training import run
from tfrl.training.collectors import LocalCollector
from tfrl.training.resolve import open_plan
from tfrl.training.startup import open_logs
from tfrl.training.trainer import Trainer


def first_action(observations, step):
    return np.zeros(len(observations), np.int64)


class StubCalibration:
    def __init__(self, agent):
        self.moment, self.figures, self.fitted_for, self._agent = None, {}, [], agent

    def fit(self, config, moment, *_):
        if self.moment is None:
            self.moment = moment
            self.fitted_for.append(self._agent.policy_step)

    def state(self):
        return {"moment": self.moment}

    def restore(self, state):
        self.moment = state and state["moment"]

    def clear(self):
        self.moment = None


class StubAgent:
    """Explores at random, and earns an update with every second step.

    Its one weight is the step that its policy is from, and `policy(observations, step)` acts.
    """

    def __init__(self, plan, policy):
        self.steps = self.updates = self.policy_step = 0
        self._actions, self._rng = plan.interface.actions, np.random.default_rng(0)
        self.buffer = types.SimpleNamespace(
            rewards=Rewards(plan.agent.sampler.rewards, plan.config.num_envs),
            main_store=None,
            store=Store(1, 1, (), {"reward": Field((), float)}),
        )
        self.model = types.SimpleNamespace(assign=lambda x: vars(self).update(x))
        self.acting = types.SimpleNamespace(end_episodes=lambda ended: None)
        self.policy = types.SimpleNamespace(
            interface=plan.interface,
            predict=lambda inputs: {"action": policy(inputs["observation"], self.policy_step)},
            calibration=StubCalibration(self),
            has_intervals=False,
            record=dict,
        )

    gradient_steps = property(lambda self: self.updates)

    def learn_and_act(self, observations):
        count, mask = len(observations["observation"]), observations.get(masks.MASK)
        return Acted(masks.random_actions(self._actions, self._rng, count, mask)), {}

    def observe(self, observations, acted, step, actor):
        self.steps += len(acted.action) if step.stepped is None else int(step.stepped.sum())
        self.policy_step = self.steps

    def cycles_due(self, acts_next=False):
        return int(self.steps // 2 > self.updates)

    def learn(self, updates):
        self.updates += 1
        return {"loss": float(self.updates)}

    def snapshot(self):
        return {"steps": self.steps, "variables": {"policy_step": self.policy_step}}

    @contextlib.contextmanager
    def keeping_its_policy(self):
        calibration, weight = self.policy.calibration.state(), self.policy_step
        yield
        self.policy_step = weight
        self.policy.calibration.restore(calibration)

    def state(self):
        return self.snapshot() | {"calibration": self.policy.calibration.state()}

    def metrics(self):
        return {}

    def prepare_policy(self):
        pass

    def break_episodes(self, broken):
        pass


def train(*callbacks, env=toys.Counter, policy=first_action, signals=None, **settings):
    """With a run's own callbacks. It notes the exports in place of writing them."""
    usual = dict(agent="auto", env=env, steps=12, warmup_steps=0, updates_per_step=1)
    usual |= dict(updates_per_cycle=1, replay_capacity=100)
    with contextlib.ExitStack() as parts:
        plan, probed, for_evaluation = parts.enter_context(open_plan(usual | settings, None))
        agent, exported = StubAgent(plan, policy), []

        def add(policy, record):
            is_calibrated = policy.calibration.moment is not None
            exported.append(record | dict(weights=agent.policy_step, is_calibrated=is_calibrated))

        exports = types.SimpleNamespace(add=add, ends_with=lambda facts: False)
        parts.enter_context(mock.patch.object(run, "RunExports", lambda *_: exports))
        logdir = Path(f"run{len(list(Path().glob('run*'))) or ''}")
        folder = parts.enter_context(RunFolder(logdir).claimed())
        logs = parts.enter_context(contextlib.closing(open_logs(plan, 0, folder, None)))
        envs = open_envs(plan.environments, plan.config.num_envs, 0, probed)
        evaluator = Evaluator(for_evaluation, plan.evaluation)
        every, verdict = run.in_order(plan, folder, evaluator, callbacks, {}, False)
        collector = LocalCollector(agent, plan, envs, run._is_shared(plan, probed))
        Trainer(plan, agent, logs, collector, every, signals).train()
    return types.SimpleNamespace(
        agent=agent, summary=verdict.summary, exported=exported, logdir=logdir
    )
