"""Plays whole episodes on environments of its own, and keeps count of what that costs."""

import collections
import contextlib
import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError, suggestion
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.constraints import constraints_of
from tfrl.envs.copies import Copies
from tfrl.envs.games import SELF
from tfrl.envs.probe import LONGEST_EPISODE, ProbedEnv
from tfrl.envs.random_play import global_generators_kept
from tfrl.envs.steps import InfoKey, Move, Step
from tfrl.envs.validation import EnvFault
from tfrl.evaluation.compliance import Standing
from tfrl.evaluation.environments import Stream, open_evaluation_envs
from tfrl.evaluation.players import UNCERTAINTY, Player, Seated, UniformPlayer, View
from tfrl.evaluation.scores import Evaluation
from tfrl.spaces.sets import content

_FREE_SECONDS = 2.0
LONGEST_SEARCH_FOR_AN_END = 110_000  # Steps. A year has 105,120 periods of five minutes.
# Short episodes can come out alike by chance. After so many steps that is no longer likely.
STEPS_TO_BE_ONE_EPISODE = 2_000
_MOST_SAMPLES = 1_000
_OF_A_GAME = ("seat", "opponent_return")
_STEPS_TO_FIND_A_KEY, _SECONDS_TO_FIND_A_KEY = 10_000, 3.0


@dataclasses.dataclass(frozen=True)
class EvaluationProtocol:
    """How a policy is scored. An export records it, so that `evaluate` does as training did."""

    epsilon: float = 0.0
    max_episode_steps: int | None = None
    info_keys: Sequence[str] = ()
    cap_without_a_limit: int | None = None  # As the run settled it.
    constraints: Sequence[str] = ()  # Their expressions are among `info_keys`.


class Evaluator:
    """Episode i of a stream always has the same seed, and each that starts is played to its end.

    So a score does not depend on which ones finish first.
    """

    def __init__(self, probed: ProbedEnv, protocol: EvaluationProtocol) -> None:
        self.probed, self.protocol = probed, protocol
        self.constraints = constraints_of(protocol.constraints)
        self.envs = open_evaluation_envs(probed, protocol.info_keys)
        has_limit = probed.factory.is_atari or probed.time_limit is not None
        self.needs_a_cap = not has_limit and protocol.max_episode_steps is None
        usual = None if has_limit else protocol.cap_without_a_limit or LONGEST_EPISODE
        self.cap = protocol.max_episode_steps or usual
        self.failed: list[int] = []  # Episodes in which the environment raised. They are left out.
        self.steps = 0

    @property
    def plays_matches(self) -> bool:
        """Whether the baselines are the policy's opponents, and not stand-ins for it."""
        return self.probed.factory.lineup.opponents == SELF

    def cap_above(self, longest_episode: int) -> None:
        """For an environment with no time limit, which has been seen to end by itself."""
        self.cap = max(LONGEST_EPISODE, 2 * longest_episode)

    def find_an_end(self, most_steps: float, seconds: float = math.inf) -> int:
        """The length of an episode of random actions, or 0 if it does not end so soon."""
        if self.probed.lone is not None or self.probed.vector:  # A rig, or too many at once.
            return 0
        card = Scorecard(self, UniformPlayer(self.probed.interface.actions), Stream(0))
        cap, self.cap = self.cap, int(min(most_steps, LONGEST_SEARCH_FOR_AN_END))
        card.deadline = time.monotonic() + seconds
        try:
            card.play(1)
        finally:
            self.cap = cap
        return 0 if card.columns["is_capped"][0] else card.columns["length"][0]

    def numbered(self, ordinal: int) -> int:
        for failed in sorted(self.failed):
            ordinal += failed <= ordinal
        return ordinal

    def close(self) -> None:
        self.envs.close()


class Scorecard:
    """What one player has played of one stream."""

    failed_episode: int | None = None
    deadline = math.inf  # Episodes are cut short at this time.
    on_step: Callable[[Move], None] | None = None
    on_frame: Callable[[np.ndarray, float], None] | None = None  # Also gets the frame rate.

    def __init__(self, evaluator: Evaluator, player: Player, stream: Stream) -> None:
        self.evaluator, self.player, self.stream = evaluator, player, stream
        self.returns: list[float] = []
        self.columns: dict[str, list[Any]] = collections.defaultdict(list)  # A value an episode.
        self.steps, self.seconds = 0, 0.0
        # Observations and actions, spread evenly over all that it has played.
        self.samples: list[tuple[Arrays, Any]] = []
        self._calls, self._calls_per_sample = 0, 1

    def __len__(self) -> int:
        return len(self.returns)

    def play(self, count: int) -> "Scorecard":
        """Until it has `count` episodes. A VectorEnv may give more."""
        envs = self.evaluator.envs
        while (missing := count - len(self)) > 0:
            size = 1 if self.player.plays_alone else min(missing, envs.most_at_once)
            numbers = [self.evaluator.numbered(len(self) + row) for row in range(size)]
            seeds = [derive_seed(self.stream.seed, "evaluation", one) for one in numbers]
            began, steps_before = time.monotonic(), self.evaluator.steps
            try:
                with envs.round(self.stream, len(self), seeds) as started:
                    self._finish(started, generator(self.stream.seed, "player", len(self)))
            except EnvFault as fault:
                self.failed_episode = fault.episode = numbers[min(fault.index, size - 1)]
                raise
            self.steps += self.evaluator.steps - steps_before
            self.seconds += time.monotonic() - began
        return self

    def cost(self, count: int) -> tuple[float, float]:
        """The steps and seconds that it would take to reach `count`, if it goes on as so far."""
        at_once = self.evaluator.envs.fewest_at_once
        share = math.ceil(max(0, count - len(self)) / at_once) * at_once / max(1, len(self))
        return share * self.steps, share * self.seconds

    def leads_over(self, baseline: "Scorecard") -> list[float]:
        """In each episode that both have played."""
        ours = baseline.columns.get("policy_return", self.returns)
        return [a - b for a, b in zip(ours, baseline.returns, strict=False)]

    def by_seat(self, count: int | None = None) -> dict[str, dict[str, float]]:
        """How the policy fared on each side of a game that has opponents."""
        seats, theirs = (np.array(self.columns.get(x, ())[:count]) for x in _OF_A_GAME)
        ours, figures = np.array(self.columns.get("policy_return", self.returns)[:count]), {}
        for seat in dict.fromkeys(seats.tolist()):
            leads = (ours - theirs)[seats == seat]
            outcomes = {"wins": leads > 0, "draws": leads == 0, "losses": leads < 0}
            figures[seat] = {"mean_return": float(ours[seats == seat].mean())}
            figures[seat] |= {name: int(x.sum()) for name, x in outcomes.items()}
        return figures

    @property
    def is_one_episode(self) -> bool:
        """Whether all that it has played were alike, from the first observation to the last."""
        return len(self) > 1 and len(set(self.columns["fingerprint"])) == 1

    def channel(self, name: str) -> list[float]:
        return self.columns[f"channel/{name}"]

    def standings(self, miss: float = 0.05, count: int | None = None) -> list[Standing]:
        constraints = self.evaluator.constraints
        return [Standing.of(x, self.channel(x.expression)[:count], miss) for x in constraints]

    @property
    def shortfall(self) -> float:
        """How far it is from meeting the constraints, or 0."""
        return sum(one.shortfall for one in self.standings())

    def evaluation(self, count: int | None = None) -> Evaluation:
        def under(prefix: str) -> dict[str, list[float]]:
            names = (name for name in self.columns if name.startswith(prefix))
            return {name.removeprefix(prefix): self.columns[name][:count] for name in names}

        keys, channels = self.evaluator.protocol.info_keys, under("channel/")
        return Evaluation(
            returns=self.returns[:count],
            lengths=self.columns["length"][:count],
            capped_episodes=sum(self.columns["is_capped"][:count]),
            info={key: channels.pop(key) for key in keys},
            uncertainty=under("uncertainty/"),
            channels=channels,
            is_one_episode=self.is_one_episode and self.steps >= STEPS_TO_BE_ONE_EPISODE,
            constraints=[one.record() for one in self.standings(count=count)],
            seats=self.by_seat(count),
        )

    def warn_if_cut_short(self) -> None:
        if any(self.columns["is_capped"]):
            warnings.warn(
                f"Evaluation cut episodes short at its cap of {self.evaluator.cap:,} steps. "
                "eval_max_episode_steps changes the cap.",
                stacklevel=2,
            )

    def _finish(self, count: int, rng: np.random.Generator) -> None:
        evaluator, batch = self.evaluator, self.evaluator.envs.batch
        playing, length, episodes = np.arange(count), 0, dict[int, dict[str, Any]]()
        first = seen = arrays.rows(batch.observations, playing)
        spreads: Arrays = collections.defaultdict(lambda: np.zeros(count))
        player = self.player
        if isinstance(batch, Copies) and batch.lineup:
            player = Seated(player, batch.interface.actions, len(batch.lineup.seats))
        player.begin(count, rng)
        self._show(batch)
        while len(playing):
            actions = player.act(View(playing, seen, functools.partial(_raw, batch, playing)))
            step, taken = evaluator.envs.step(actions, playing)
            evaluator.steps, length = evaluator.steps + taken, length + 1
            is_cut = length == evaluator.cap or time.monotonic() >= self.deadline
            for name in (name for name in UNCERTAINTY if name in player.chosen):
                spreads[name][playing] += player.chosen[name]
            self._note(playing, seen, actions, step, is_cut)
            seen = step.next_observations
            if is_cut or step.episodes:
                for index, episode in _finished(batch, playing, step, is_cut, first):
                    means = {f"uncertainty/{x}": spreads[x][index].item() / length for x in spreads}
                    episodes[index] = episode | means
                going_on = ~(step.ended | is_cut)
                playing, seen = playing[going_on], arrays.rows(seen, going_on)
        for _, episode in sorted(episodes.items()):
            if self.stream.rival is not None:  # The card is that rival's.
                episode |= {"policy_return": episode["return"], "return": episode[_OF_A_GAME[1]]}
            self.returns.append(episode.pop("return"))
            for name, value in episode.items():
                self.columns[name].append(value)

    def _note(
        self, playing: np.ndarray, seen: Arrays, actions: Any, step: Step, is_cut: bool
    ) -> None:
        batch = self.evaluator.envs.batch
        self._show(batch)
        if self._calls % self._calls_per_sample == 0:
            numbers = {x.name: seen[x.name][:25] for x in batch.interface.observations.numbers}
            self.samples.append((numbers, actions[0]))
            if len(self.samples) > _MOST_SAMPLES:
                self.samples, self._calls_per_sample = self.samples[::2], 2 * self._calls_per_sample
        self._calls += 1
        for row, index in enumerate(playing.tolist() if self.on_step else ()):
            before, after, chosen = (
                {name: x[row] for name, x in one.items()}
                for one in (seen, step.next_observations, self.player.chosen)
            )
            after = before if isinstance(batch, Copies) and batch.raw[index] is None else after
            outcome = (
                float(step.rewards[row]),
                bool(step.terminated[row]),
                is_cut or step.ended[row],
            )
            self.on_step(Move(len(self) + index, before, actions[row], after, *outcome, chosen))  # type: ignore[misc]

    def _show(self, batch: Any) -> None:
        if self.on_frame:
            self.on_frame(batch.frame(0), batch.envs[0].metadata.get("render_fps", 30))


def _finished(
    batch: Any, playing: np.ndarray, step: Step, is_cut: bool, first: Arrays
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each episode that this step ended, with its place in the round."""
    records = iter(arrays.as_rows(step.episodes))
    for row in np.flatnonzero(step.ended | is_cut).tolist():
        index, has_ended = int(playing[row]), bool(step.ended[row])
        record = next(records) if has_ended else arrays.as_rows(batch.tally.records([index]))[0]
        episode = {name: record.pop(name) for name in ("return", "length")}
        ends = (
            content(one) for x in first for one in (first[x][index], step.next_observations[x][row])
        )
        episode["fingerprint"] = hash((*episode.values(), *ends))
        episode |= {"is_capped": not has_ended, "terminated": bool(step.terminated[row])}
        episode["last_reward"] = float(step.rewards[row])
        if isinstance(batch, Copies) and batch.lineup and batch.lineup.rivals:
            episode |= batch.envs[index].unwrapped.result()  # type: ignore[attr-defined]
        yield index, episode | {f"channel/{name}": value for name, value in record.items()}


def _raw(batch: Any, which: np.ndarray) -> list[Any]:
    raw = batch.raw
    return [raw[index] for index in which.tolist()]


def free_seconds() -> float:
    """What a cheap simulator gives in this time comes on top of any allowance."""
    return _FREE_SECONDS


class Allowance:
    """So many simulator steps from now, and beyond them what fits into `seconds`."""

    def __init__(
        self, evaluator: Evaluator, steps: float, seconds: float = 0, most_seconds: float = math.inf
    ) -> None:
        """`most_seconds` bounds even those steps, which a slow rule could make very long."""
        self._evaluator, now = evaluator, time.monotonic()
        self._last_step = evaluator.steps + steps
        self._free_until, self._deadline = now + seconds, now + most_seconds

    @property
    def steps_left(self) -> float:
        return max(0, self._last_step - self._evaluator.steps)

    def covers(self, steps: float, seconds: float) -> bool:
        then = time.monotonic() + seconds
        return then < self._free_until or (steps <= self.steps_left and then < self._deadline)

    def play(self, cards: Sequence[Scorecard], count: int, at_least: int = 1) -> bool:
        """Brings the cards to one number of episodes, as near to `count` as it can afford.

        They take turns, in a random order, so that a drifting environment favours none.
        """
        envs, traits = self._evaluator.envs, self._evaluator.probed.traits
        most = max(envs.most_at_once, 25)
        if envs.most_at_once == 1 and not traits.has_repeated:
            most = 1
        while (played := min(map(len, cards))) < count:
            size = min(count - played, max(1, 3 * played, at_least - played), most)
            while played + size > at_least and not self._covers_all(cards, played + size):
                size //= 2
                if not size:
                    return False
            for index in generator(played, "turns").permutation(len(cards)):
                cards[index].play(played + size)
        return True

    def _covers_all(self, cards: Sequence[Scorecard], count: int) -> bool:
        steps, seconds = map(sum, zip(*(card.cost(count) for card in cards), strict=True))
        return self.covers(steps, seconds)


def with_a_random_episode(probed: ProbedEnv, most_steps: int) -> ProbedEnv:
    """Adds to its traits how long one lasts."""
    with global_generators_kept():
        length, evaluator = None, Evaluator(probed, EvaluationProtocol())
        with contextlib.closing(evaluator), contextlib.suppress(EnvFault):  # Training will say it.
            length = evaluator.find_an_end(most_steps)
    steps = probed.traits.steps + evaluator.steps
    traits = dataclasses.replace(probed.traits, random_episode=length, steps=steps)
    return dataclasses.replace(probed, traits=traits)


def find_constrained_keys(probed: ProbedEnv, protocol: EvaluationProtocol) -> int:
    """Plays at random until `info` has had each key that is limited. Gives the steps taken."""
    with contextlib.closing(Evaluator(probed, protocol)) as evaluator:
        wanted, seen = {InfoKey.of(x.expression).key for x in evaluator.constraints}, set[Any]()
        card = Scorecard(evaluator, UniformPlayer(probed.interface.actions), Stream(0, False))

        def look(move: Move) -> None:
            seen.update(evaluator.envs.batch.info_keys_seen)
            if wanted <= seen and probed.lone is None:  # A rig plays its episode to the end.
                card.deadline = -math.inf

        card.on_step = look
        allowance = Allowance(evaluator, _STEPS_TO_FIND_A_KEY, 0, _SECONDS_TO_FIND_A_KEY)
        try:
            while wanted - seen and allowance.play([card], len(card) + 1):
                pass
        except EnvFault as fault:
            if fault.__cause__ is None:  # A bad value, which training would meet too.
                raise
            return evaluator.steps  # Random actions may drive a simulator beyond its limits.
    names = sorted(map(str, seen))
    for key in sorted(wanted - seen):
        raise UsageError(
            f"constraints: in {evaluator.steps:,} random steps of {probed.factory.name}, info "
            f"never had the key '{key}'.{suggestion(key, names)} Its keys are: "
            f"{', '.join(names) or 'none'}. If the key marks a rare event, give it as 0 in the "
            "other steps."
        )
    return evaluator.steps
