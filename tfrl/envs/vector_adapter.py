"""A VectorEnv in any autoreset mode, whose answers are checked as whole arrays."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.envs import layers, validation
from tfrl.envs.steps import InfoKey, Step, Tally
from tfrl.envs.validation import fault_of
from tfrl.envs.watchdog import WatchedCall
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK


class VectorAdapter:
    def __init__(
        self, vector: VectorEnv, interface: Interface, name: str, info_keys: Sequence[str]
    ) -> None:
        self._vector, self.interface, self._name = vector, interface, name
        self._info_keys = {name: InfoKey.of(name) for name in info_keys}
        # The attribute is right where the metadata, which classes share, may not be.
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))
        wants_masks = interface.is_masked or interface.awaits_mask
        self._has_mask_method = wants_masks and layers.copies_have(vector, "action_masks")
        self._every = np.ones(vector.num_envs, bool)
        self._stepped: np.ndarray | None = None  # Those that the next step will not reset.
        self._batch: Any = None
        self.observations: Arrays = {}
        self.tally = Tally(vector.num_envs, info_keys)
        self.info_keys_seen: set[Any] = set()

    @property
    def raw(self) -> list[Any]:
        """Each environment's latest observation, as it came."""
        return list(iterate(self._vector.observation_space, self._batch))

    def reset(self, seed: Any) -> None:
        with self._calling("reset"):
            batch, infos = self._vector.reset(seed=seed)
        if self.interface.awaits_mask:
            is_offered = self._offered_masks(batch, infos)[0] is not None
            self.interface = dataclasses.replace(
                self.interface, is_masked=is_offered, awaits_mask=False
            )
        leaves, self._stepped = self._observed("reset", batch, infos, self._every), None
        self.observations = self._with_the_rows("reset", leaves, True)
        self.tally.clear(slice(None))

    def step(self, actions: Any) -> Step:
        """Takes the vector's own batch of actions."""
        with self._calling("step"):
            batch, rewards, terminated, truncated, infos = self._vector.step(actions)
            terminated = np.array(terminated, bool).reshape(self._every.shape)
            ended = terminated | np.asarray(truncated, bool).reshape(self._every.shape)
        stepped, is_same_step = self._stepped, self._mode is AutoresetMode.SAME_STEP
        if stepped is not None:
            terminated, ended = terminated & stepped, ended & stepped
        paid = self._checked(
            "step", lambda rows: validation.checked_rewards(np.asarray(rewards)[rows])
        )
        needs_mask = self._every if is_same_step else ~terminated
        reached = self._observed("step", batch, infos, needs_mask)
        reached = self.observations = self._with_the_rows("step", reached, ~ended | is_same_step)
        channels = {name: self._info(key, infos, ended) for name, key in self._info_keys.items()}
        rows = slice(None) if stepped is None else stepped
        self.tally.add(rows, paid[rows], {name: x[rows] for name, x in channels.items()})
        episodes, self._stepped = {}, None
        if len(over := np.flatnonzero(ended)):
            episodes = self.tally.records(over)
            self.tally.clear(over)
            if is_same_step:
                final = self._with_the_rows("step", self._final(infos, over, terminated), False)
                reached = arrays.put(reached, over, final)
            elif self._mode is AutoresetMode.NEXT_STEP:
                self._stepped = ~ended
            else:
                with self._calling("reset"):
                    batch, infos = self._vector.reset(options={"reset_mask": ended.copy()})
                begun = arrays.rows(self._observed("reset", batch, infos, ended), over)
                self.observations = arrays.put(
                    reached, over, self._with_the_rows("reset", begun, True)
                )
        ended = ended if stepped is None else ended | ~stepped
        outcomes = paid, terminated, ended, self.observations
        return Step(reached, *outcomes, episodes, stepped, channels=channels)

    def _observed(self, method: str, batch: Any, infos: Any, needs_mask: np.ndarray) -> Arrays:
        self._batch, observations = batch, self.interface.observations
        try:
            leaves = observations.read_batch(batch)
        except BadValue:
            raw = self.raw
            leaves = self._checked(method, lambda rows: observations.read_rows(raw[rows]))
        if not self.interface.is_masked:
            return leaves
        (offered, source), actions = self._offered_masks(batch, infos), self.interface.actions

        def read(rows: slice) -> np.ndarray:
            some = None if offered is None else offered[rows]
            return validation.checked_masks(actions, some, needs_mask[rows], source)

        return leaves | {MASK: self._checked(method, read)}

    def _with_the_rows(self, method: str, leaves: Arrays, goes_on: Any) -> Arrays:
        try:
            return masks.with_the_rows(self.interface.actions, leaves, goes_on)
        except BadValue as error:
            raise fault_of(f"the VectorEnv ({self._name})", method, error) from None

    def _offered_masks(self, batch: Any, infos: Any) -> tuple[Any, str]:
        if (offered := _column(infos, MASK)) is not None:
            return offered, f"info['{MASK}']"
        if self._has_mask_method:
            with self._calling("action_masks"):
                return self._vector.unwrapped.call("action_masks"), "action_masks()"  # type: ignore[attr-defined]
        return masks.in_observation(batch), f"observation['{MASK}']"

    def _final(self, infos: Any, over: np.ndarray, terminated: np.ndarray) -> Arrays:
        """The last observations of the episodes that the vector has already reset."""
        last, observations = _column(infos, "final_obs"), self.interface.observations
        if isinstance(last, list) or getattr(last, "dtype", None) == np.dtype(object):
            raw = [last[row] for row in over.tolist()]
            leaves = self._checked("step", lambda rows: observations.read_rows(raw[rows]), over)
            inner = [masks.in_observation(one) for one in raw] if self.interface.is_masked else []
        else:  # A native vector may give them as one batch.
            with self._calling("step"):
                leaves = arrays.rows(observations.read_batch(last), over)
            inner = [None] * len(over) if (x := masks.in_observation(last)) is None else x[over]
        if not self.interface.is_masked:
            return leaves
        # action_masks() already speaks of the next episode.
        told = _column(_final_infos(infos), MASK)
        offered = inner if told is None else [told[row] for row in over.tolist()]
        is_needed = ~terminated[over] & [mask is not None for mask in offered]
        with self._calling("step"):
            allowed = validation.checked_masks(self.interface.actions, offered, is_needed, MASK)
        return leaves | {MASK: allowed}

    def _info(self, wanted: InfoKey, infos: Any, ended: np.ndarray) -> np.ndarray:
        def numbers(source: Any, counts: np.ndarray) -> np.ndarray:
            keys = source[0] if isinstance(source, list) else source
            self.info_keys_seen.update(key for key in keys if not str(key).startswith("_"))
            if (values := _column(source, wanted.key)) is None:
                return np.full(len(ended), np.nan)
            if not isinstance(source, list):  # `_key` says for whom `key` holds a value.
                counts = counts & source.get(f"_{wanted.key}", True)
            matters = counts & (ended | (wanted.fold != "last"))
            read = self._checked(
                "step",
                lambda rows: validation.checked_info(wanted.key, values[rows], matters[rows]),
            )
            return np.where(counts, read, np.nan)

        if self._mode is not AutoresetMode.SAME_STEP or not ended.any():
            return numbers(infos, self._every)
        return np.where(ended, numbers(_final_infos(infos), ended), numbers(infos, ~ended))

    def _checked(self, method: str, read: Callable[[slice], Any], indices: Any = None) -> Any:
        """Reads all rows at once. Only if that fails does it look for the one at fault."""
        try:
            return read(slice(None))
        except BadValue as error:
            fault = fault_of(f"the VectorEnv ({self._name})", method, error)
        for row, index in enumerate(range(len(self._every)) if indices is None else indices):
            try:
                read(slice(row, row + 1))
            except BadValue as error:
                fault = fault_of(f"environment {index} ({self._name})", method, error, index)
                break
        raise fault

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        label = f"the VectorEnv ({self._name})"
        try:
            with WatchedCall(f"{label}, in {method}()"):
                yield
            return
        except Exception as error:
            fault = fault_of(label, method, error)
        raise fault


def _column(infos: Any, key: str) -> Any:
    """Each environment's value, or None if none has one. DictInfoToList gives `infos` as a list."""
    if not isinstance(infos, list):
        return infos.get(key)
    return [info.get(key) for info in infos] if any(key in info for info in infos) else None


def _final_infos(infos: Any) -> Any:
    if isinstance(infos, list):
        return [info.get("final_info", {}) for info in infos]
    return infos.get("final_info", {})
