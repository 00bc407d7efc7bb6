"""Collects from games: sorts their turns into each player's own steps, and plays past selves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.algorithms.declaration import Acted
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.games import SELF, TURN, Turn
from tfrl.envs.steps import Step
from tfrl.envs.vector import Envs
from tfrl.experience.carried import MEMORY, Carried
from tfrl.spaces import masks
from tfrl.spaces.masks import MASK
from tfrl.storage.logs import Logs
from tfrl.training.collectors import Act, LocalCollector, Move
from tfrl.training.plan import Plan

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent

_POOL_SIZE, _FEWEST_STEPS_BETWEEN_SELVES = 16, 500
_TURNS_WITH_ONE_OPPONENT = 64
_SHARE_OF_THE_PAST = 0.3  # In the other turns the opponent is the present policy.
# An opponent's nth move is random with this chance divided by n, so that games differ.
_RANDOM_OPENING = 0.6


class TurnCollector(LocalCollector):
    """Each seat of each game is a stream. A player's step runs from its move to its next turn."""

    def __init__(self, agent: "LearningAgent", plan: Plan, envs: Envs, is_shared: bool) -> None:
        super().__init__(agent, plan, envs, is_shared)
        assert plan.lineup
        self._seats, self._games = len(plan.lineup.seats), np.arange(self._num_envs)
        self._action_dtype = plan.interface.actions.dtype
        self._is_trained = np.isin(range(self._seats), sum(plan.lineup.sides, ()))
        self._carried = Carried(agent.model.carried, self._seats * self._num_envs)
        self._past = PastSelves(agent, plan) if plan.lineup.opponents == SELF else None
        # Only our side's info is read, so only its steps have costs.
        self._learns_from_both_sides = not plan.config.constraints
        # By stream: the move that awaits its outcome, as leaves, `action` and extras.
        self._open: dict[int, tuple[Arrays, Any, Arrays]] = {}

    def next_move(self, act: Act) -> Move | None:
        observations, turn, streams = self._read(self._observations or self._envs.begin())
        acting, nobody = self._agent.acting, np.zeros(self._num_envs, bool)
        acting.carried.arrays = arrays.rows(self._carried.arrays, streams)
        acted, learns = act(observations), ~turn.ended
        if self._past:
            acted, is_own = self._past.play(observations, acted, turn)
            is_own &= self._is_trained[turn.seat] & self._learns_from_both_sides
            learns &= turn.is_ours | is_own
        acted = acting.advance(observations, acted, nobody)
        for name, values in self._carried.arrays.items():
            values[streams] = acting.carried.arrays[name]
        self._carried.forget(streams[turn.ended])
        self._agent.break_episodes(~learns, self._source(streams))
        for row in np.flatnonzero(learns).tolist():
            leaves, extras = ({k: x[k][row] for k in x} for x in (observations, acted.extras))
            self._open[int(streams[row])] = leaves, acted.action[row], extras
        return self._concluded(self._step(acted.action))

    def state(self) -> dict[str, Any]:
        state = super().state()
        turns = {"open": list(self._open.items()), "carried": self._carried.arrays}
        turns["past"] = self._past.state() if self._past else {}
        return {"envs": [state["envs"][0] | {"turns": turns}, *state["envs"][1:]]}

    def restore(self, places: list[dict[str, Any]], logs: Logs) -> None:
        turns = places[0]["turns"]
        self._open, self._carried.arrays = dict(turns["open"]), turns["carried"]
        if self._past:
            self._past.restore(turns["past"])
        super().restore(places, logs)

    def _concluded(self, step: Step) -> Move | None:
        """The steps of the players whose turn it now is."""
        reached, turn, streams = self._read(step.next_observations)
        is_sound = [True] * len(streams) if step.stepped is None else step.stepped.tolist()
        rows = np.flatnonzero([x in self._open for x in streams.tolist()] & np.array(is_sound))
        moves = [self._open.pop(stream) for stream in streams[rows].tolist()]
        if step.ended.any():
            self._break(step.ended, but=streams[rows])
        if not (moves or step.episodes or step.fault):
            return None
        outcome = turn.reward[rows], turn.terminated[rows], (turn.ended | step.ended)[rows]
        reached, channels = arrays.rows(reached, rows), arrays.rows(step.channels, rows)
        own = Step(reached, *outcome, None, step.episodes, None, step.fault, channels)
        before = arrays.stack([leaves for leaves, _, _ in moves]) if moves else reached
        actions: np.ndarray = np.array([action for _, action, _ in moves], self._action_dtype)
        acted = Acted(actions, extras=arrays.stack([extras for *_, extras in moves] or [{}]))
        return Move(before, acted, own, self._source(streams[rows]))

    def _source(self, streams: np.ndarray) -> Any:
        return np.divmod(streams, self._num_envs)

    def _read(self, shown: Arrays) -> tuple[Arrays, Turn, np.ndarray]:
        leaves, turn = _apart(shown)
        return leaves, turn, turn.seat * self._num_envs + self._games

    def _break(self, broken: np.ndarray, but: Any = ()) -> None:
        """`but` are streams whose last steps are about to be stored."""
        streams = np.flatnonzero(np.tile(broken, self._seats))
        for stream in streams.tolist():
            self._open.pop(stream, None)
        self._agent.break_episodes(~np.isin(streams, but), self._source(streams))
        self._agent.acting.end_episodes(broken)
        self._carried.forget(streams)


class NegamaxCollector(LocalCollector):
    """Each game is a stream, and a step is one move by either player.

    What a move is worth then follows from the opponent's best answer, and not from the one that it
    happened to give. So its blunders mislead no one, and every move is learnt from.
    """

    def __init__(self, agent: "LearningAgent", plan: Plan, envs: Envs, is_shared: bool) -> None:
        super().__init__(agent, plan, envs, is_shared)
        self._past = PastSelves(agent, plan)

    def next_move(self, act: Act) -> Move | None:
        observations, turn = _apart(self._observations or self._envs.begin())
        acted = self._past.play(observations, act(observations), turn)[0]
        step = self._step(acted.action)
        reached, following = _apart(step.next_observations)
        signs = np.where(following.seat == turn.seat, 1, -1)
        own = step._replace(
            next_observations=reached,
            rewards=signs * following.total - turn.total,
            terminated=following.terminated,
            ended=following.ended | step.ended,
            stepped=~turn.ended if step.stepped is None else ~turn.ended & step.stepped,
            signs=signs,
        )
        return Move(observations, acted, own)

    def state(self) -> dict[str, Any]:
        first, *rest = super().state()["envs"]
        return {"envs": [first | {"turns": {"past": self._past.state()}}, *rest]}

    def restore(self, places: list[dict[str, Any]], logs: Logs) -> None:
        self._past.restore(places[0]["turns"]["past"])
        super().restore(places, logs)


def _apart(shown: Arrays) -> tuple[Arrays, Turn]:
    return {name: x for name, x in shown.items() if name != TURN}, Turn.of(shown[TURN])


class PastSelves:
    """Plays the other side. Against its latest self alone, a policy can go in circles."""

    def __init__(self, agent: "LearningAgent", plan: Plan) -> None:
        from tfrl.agents.cycle import Cycle
        from tfrl.agents.model import Model

        self._agent, self._actions, seed = agent, plan.interface.actions, plan.config.seed
        self._model = Model(plan.agent, agent.model.device)
        self._cycle = Cycle(self._model, plan.agent.device, derive_seed(seed, "past selves"))
        self._rng = generator(seed, "opponents")
        self._pool: list[Arrays] = []
        self._steps_between, self._turns = _FEWEST_STEPS_BETWEEN_SELVES, 0
        self._playing: Arrays | None = None  # None for the present policy.

    def play(self, observations: Arrays, acted: Acted, turn: Turn) -> tuple[Acted, np.ndarray]:
        """Replaces the other side's actions. Also gives the rows that keep the present policy's."""
        if self._turns % _TURNS_WITH_ONE_OPPONENT == 0:
            self._change_opponent()
        self._turns += 1
        actions, memory, theirs = acted.action.copy(), acted.memory, ~turn.is_ours & ~turn.ended
        is_random = theirs & (self._rng.random(len(theirs)) < _RANDOM_OPENING / (1 + turn.moves))
        if self._playing and theirs.any():
            outputs = self._cycle.run(self._agent.acting.inputs(observations))[1]
            actions[theirs] = outputs["actions"][theirs]
            if memory is not None:
                memory = np.where(theirs[:, None], outputs[MEMORY], memory)
        if count := int(np.count_nonzero(is_random)):
            mask = observations[MASK][is_random] if MASK in observations else None
            actions[is_random] = masks.random_actions(self._actions, self._rng, count, mask)
        return Acted(actions, memory, acted.extras), ~is_random & (self._playing is None)

    def state(self) -> dict[str, Any]:
        counts = {"steps_between": self._steps_between, "turns": self._turns}
        counts["acts"] = int(self._model.acts.numpy())
        rng = self._rng.bit_generator.state
        return counts | {"pool": self._pool, "playing": self._playing, "rng": rng}

    def restore(self, state: dict[str, Any]) -> None:
        self._steps_between, self._turns = state["steps_between"], state["turns"]
        self._pool, self._playing = state["pool"], state["playing"]
        self._rng.bit_generator.state = state["rng"]
        self._model.acts.assign(state["acts"])
        self._model.assign(self._playing or {})

    def _change_opponent(self) -> None:
        """The pool stays evenly spread over the run: when it is full, every second self goes."""
        if self._agent.steps >= (len(self._pool) + 1) * self._steps_between:
            self._agent.cycle.wait()
            self._pool.append(self._agent.model.acting_weights())
        if len(self._pool) == _POOL_SIZE:
            self._pool, self._steps_between = self._pool[1::2], 2 * self._steps_between
        self._playing = None
        if self._pool and self._rng.random() < _SHARE_OF_THE_PAST:
            self._playing = self._pool[self._rng.integers(len(self._pool))]
            self._model.assign(self._playing)
