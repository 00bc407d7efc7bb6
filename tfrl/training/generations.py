"""The collector of a search, and the random play that shows what kind of task it is on."""

import contextlib
import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.steps import Move
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import UsersVectorEnvs
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, EvaluationProtocol, Evaluator, Scorecard
from tfrl.evaluation.players import UniformPlayer
from tfrl.experience.generations import Generations
from tfrl.storage.logs import Logs
from tfrl.training.collectors import Collector
from tfrl.training.plan import Plan

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent

_SURVEYED_STEPS, _SHORTEST_CUT = 3_000, 500
_MOST_FOR_A_RISK = 64  # Episodes.
_CLEAR_EFFECT = 3.0  # The variance between options, as a multiple of what noise alone gives.
# Of how much neighbours differ, beside any two options. It is 1 without an order, and 0.3 for four
# options along a line.
_SMOOTH = 0.45
_TOO_MANY_TO_NAME = 9  # So many options with no clear effect are taken for an amount.


class GenerationCollector(Collector):
    """Each `learn` plays a generation, so no episode is in progress between two of them."""

    def __init__(
        self,
        agent: "LearningAgent",
        plan: Plan,
        envs: Any,
        simulator: Any,
        logs: Logs,
        saved: dict[str, Any],
    ) -> None:
        """It plays in `envs`, or else in the `simulator` of a GraphEnv."""
        from tfrl.agents.populations import InGraph, OnCopies
        from tfrl.graph_envs.vector import GraphVector

        super().__init__(agent)
        assert isinstance(plan.agent.sampler, Generations)
        config, self._sampler = plan.config, plan.agent.sampler
        self._learner: Any = agent.model.learner
        self._search: Any = None
        self._players: InGraph | OnCopies
        if simulator:
            self._players = graph = InGraph(agent, plan.agent, simulator, plan.info_keys)
            if config.monitor or not graph.compiles:
                envs = UsersVectorEnvs(plan.environments, GraphVector(simulator, graph.count))
        if envs:
            count = graph.count if simulator else config.num_envs
            channels = (*plan.traits.channels, *plan.info_keys)
            self._players = OnCopies(agent, plan.agent, envs, count, channels)
        self._envs, self._logs, self._config = envs, logs, config
        # Ranks would favour a risk that most members do not meet in their few episodes.
        rates = [min(x.limit, 1 - x.limit) for x in plan.constraints if x.fold == "any"]
        self._fewest_episodes = round(1 / max(min(rates, default=1), 1 / _MOST_FOR_A_RISK))
        self._saved_search = saved.get("search")
        self._begun = saved.get("begun", 0)  # One that a fault cut short is not played again.
        self._length = saved.get("length", config.search_episode_steps)
        self._is_one_episode = saved.get("is_one_episode", False)

    def cycles_due(self) -> int:
        return 1

    def learn(self, updates: int) -> dict[str, float]:
        from tfrl.agents.in_graph import Digest
        from tfrl.agents.populations import SEEN

        agent, self._begun = self._agent, self._begun + 1
        learner, sampler = self._learner, self._sampler
        if self._search is None:  # Not before any imitation has been done.
            self._search = learner.start_search(sampler.population, self._saved_search)
        search = self._search
        count = max(sampler.episodes(agent.steps, self._length), self._fewest_episodes)
        count = 1 if self._is_one_episode else count
        learner.propose()
        stream = derive_seed(self._config.seed, "train", self._begun)
        played = self._players.play(stream, count, are_shared=search.generation > 0)
        order, is_early = self._best_first(played.episodes), 2 * agent.steps < sampler.search_steps
        metrics = learner.take_in(order, played.samples.pop(SEEN), is_early)

        returns, lengths = played.episodes["return"], played.episodes["length"]
        self._length = float(lengths.mean())
        if returns.shape[1] > 1 and len(np.unique(returns)) == len(returns):  # No ties by chance.
            self._is_one_episode = not np.ptp(returns, axis=1).any()
        steps = agent.steps + np.cumsum(lengths)
        agent.schedule.steps += played.steps
        agent.schedule.updates += 1
        agent.buffer.rewards.note(played.rewards)
        agent.buffer.rewards.has_terminated |= played.has_terminated
        episodes = self._logs.episodes(steps, arrays.each(np.ravel, played.episodes))
        samples = arrays.each(lambda x: x.reshape(-1, *x.shape[2:]), played.samples)
        self.digest = Digest(played.steps, episodes, np.zeros(0), played.rewards, samples)
        return metrics | {"shared_episodes": returns.shape[1]}

    def state(self) -> dict[str, Any]:
        own = {"begun": self._begun, "length": self._length, "is_one_episode": self._is_one_episode}
        own["search"] = self._search.state() if self._search else self._saved_search
        places: list[dict[str, Any]] = []
        with contextlib.suppress(EnvFault):  # A worker has died.
            places = self._envs.state() if self._envs else []
        return {"envs": places, "generations": own}

    def restore(self, places: list[dict[str, Any]], logs: Logs) -> None:
        if places:
            self._envs.restore(places)

    def _best_first(self, episodes: Arrays) -> np.ndarray:
        """The members, from their records of `[members, episodes]`."""
        penalties = self._agent.buffer.penalties
        scores = episodes["return"] - (penalties.of_episodes(episodes) if penalties else 0)
        return np.argsort(-scores.mean(axis=1), kind="stable")


def surveyed(plan: Plan, probed: ProbedEnv, seconds: float = math.inf) -> Plan:
    """With the settings of a search that the user has left to be found by playing at random."""
    config, interface, limit = plan.config, plan.interface, probed.time_limit
    found = {"ordered_choices": False, "search_episode_steps": limit}
    needs_order = config.ordered_choices is None and max(interface.actions.choices, default=0) > 3
    needs_order &= not interface.observations.picked
    moves: list[Move] = []
    if needs_order or not (limit or config.search_episode_steps):
        cap = limit or config.search_episode_steps or max(_SHORTEST_CUT, config.steps // 100)
        protocol = EvaluationProtocol(
            max_episode_steps=min(cap, config.eval_max_episode_steps or cap)
        )
        with contextlib.closing(Evaluator(probed, protocol)) as evaluator:
            card = Scorecard(evaluator, UniformPlayer(interface.actions), Stream(0, False))
            card.on_step = lambda move: moves.append(move) if len(moves) < _SURVEYED_STEPS else None
            allowance = Allowance(evaluator, min(_SURVEYED_STEPS, config.steps / 20), 0, seconds)
            with contextlib.suppress(EnvFault):  # If it is the simulator's, training will meet it.
                allowance.play([card], _SURVEYED_STEPS)
        ended = np.compress(np.logical_not(card.columns["is_capped"]), card.columns["length"])
        found["search_episode_steps"] = limit or max(_SHORTEST_CUT, 2 * int(ended.max(initial=0)))
        plan = plan.having_played(evaluator.steps)
    if needs_order and moves:
        names = [x.name for x in interface.observations.arrays if not x.picture and x.size]
        effects = [
            np.hstack([x.reward, *(_change(x, name) for name in names)], dtype=float) for x in moves
        ]
        taken = np.array([interface.actions.from_env(x.action).ravel() for x in moves])
        found["ordered_choices"] = all(
            has_an_order(taken[:, part], np.array(effects))
            for part, count in enumerate(interface.actions.choices)
            if count > 3
        )
    new = {name: value for name, value in found.items() if getattr(config, name) is None}
    return dataclasses.replace(plan.with_settings(**new), chosen=plan.chosen | new)


def has_an_order(options: np.ndarray, effects: np.ndarray) -> bool:
    """Whether the mean effects of neighbouring options are much nearer than those of any two."""
    groups = [effects[options == x] for x in np.unique(options) if (options == x).sum() > 1]
    if len(groups) < 4:
        return False
    means = np.array([group.mean(axis=0) for group in groups])
    noise = np.mean([group.var(axis=0, ddof=1) / len(group) for group in groups], axis=0)
    spread = means.var(axis=0, ddof=1)
    if not (is_clear := spread > _CLEAR_EFFECT * noise + 1e-12 * (means**2).mean(axis=0)).any():
        return len(groups) >= _TOO_MANY_TO_NAME
    steps = np.square(np.diff(means, axis=0)).mean(axis=0) / 2
    roughness, signal = (((x - noise)[is_clear] / spread[is_clear]).sum() for x in (steps, spread))
    return bool(roughness < _SMOOTH * signal)


def _change(move: Move, name: str) -> np.ndarray:
    return np.subtract(move.next_observation[name], move.observation[name], dtype=float).ravel()
