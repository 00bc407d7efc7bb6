"""The host's side of the search: CMA-ES, in units that follow the states and actions of the best.

Under a poor policy an input can be a thousand times larger than under a good one. When that shows,
the weights are converted to new units, in which they give the same policy, and the search restarts.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import cmaes
import numpy as np
from threadpoolctl import ThreadpoolController

from tfrl.common.seeding import derive_seed, generator
from tfrl.experience.moments import LEAST_SCALE, MOST_DEVIATIONS

_MOST_FOR_A_FULL_COVARIANCE = 256  # Weights. A generation's arithmetic grows with their cube.
_MOST_GROWTH = 2.0  # Of the step size. Where noise hides the order, it would wander off.
# In generations: how far the units look back, and when they are set even if little has changed.
_RECENT, _FIRST_SETTLING = 4, 8
_CLEAR_CHANGE = math.log(1.7)
_LINEAR_BELOW = 0.3  # A unit with a smaller kernel adds nothing to the linear part.
_LEAST_FIRST_SPREAD = 0.01  # For a start whose action never varies.
_KEPT = ("_mean", "_sigma", "_C", "_p_sigma", "_pc", "_g")  # All that `cmaes` changes and reads.
_OWN = ("generation", "average", "units", "_scales", "_is_warm", "_restarted_at", "_recent")


@dataclasses.dataclass(frozen=True)
class Layout:
    """The layers in a vector of weights. Each is `[inputs + 1, units]`, with the bias last."""

    shapes: tuple[tuple[int, int], ...]

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views, which can be written to."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        return [x.reshape(s) for x, s in zip(np.split(weights, ends), self.shapes, strict=True)]

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        layers = [rng.normal(size=shape) for shape in self.shapes]
        for layer in layers:
            layer[:-1] /= math.sqrt(max(1, len(layer) - 1))
        layers[-1][:] = 0
        return np.concatenate([layer.ravel() for layer in layers])

    def scales(self, spreads: np.ndarray) -> np.ndarray:
        """A step of 1 in these units moves each output by about twice its spread."""
        layers = [np.full(shape, 2 / math.sqrt(shape[0])) for shape in self.shapes]
        layers[-1] *= spreads
        return np.concatenate([layer.ravel() for layer in layers])


class Search:
    average: np.ndarray
    _cma: Any
    _scales: np.ndarray
    _recent: list[np.ndarray]
    _restarted_at: int

    def __init__(
        self,
        layout: Layout,
        outputs: Callable[[np.ndarray, np.ndarray], np.ndarray],
        least_spreads: np.ndarray,
        population: int,
        std: float,
        seed: int,
    ) -> None:
        """`outputs(inputs, weights)` is the policy, for inputs that are in its units already."""
        self._layout, self._outputs, self._least_spreads = layout, outputs, least_spreads
        self._population, self._std, self._seed = population, std, seed
        self._libraries = ThreadpoolController()  # More threads would give other bits.

    def begin(self, weights: np.ndarray, units: np.ndarray, has_imitated: bool) -> None:
        """The first generation is not ranked, and only shows the units."""
        self.generation, self.units = 0, units.astype(np.float64)
        self._is_warm = has_imitated or bool(self._layout.layers(weights)[-1].any())
        self._restart(weights.astype(np.float64), np.ones(len(self._least_spreads)))

    def ask(self) -> np.ndarray:
        if self._is_warm and not self.generation:
            return np.tile(self.average, (self._population, 1))
        self._cma.reseed_rng(derive_seed(self._seed, "search", self.generation))
        with self._libraries.limit(limits=1, user_api="blas"):
            self._asked = np.array([self._cma.ask() for _ in range(self._population)])
        return np.asarray(self._asked * self._scales)

    def tell(self, order: np.ndarray, seen: np.ndarray, may_restart: bool) -> dict[str, float]:
        """`seen` is `[members, rows, inputs + outputs]`."""
        best = seen[order[: len(order) // 4]] if self.generation else seen
        self._recent = [*self._recent, best.reshape(-1, seen.shape[-1])][-_RECENT:]
        with self._libraries.limit(limits=1, user_api="blas"):
            if self.generation:
                self._cma.tell([(self._asked[member], rank) for rank, member in enumerate(order)])
                self._cma._sigma = min(self._cma._sigma, _MOST_GROWTH * self._std)
            self.generation += 1
            age = self.generation - self._restarted_at
            # Noise moves the search about the best weights, so its later means are averaged.
            self.average = self.average + 4 / (age + 3) * (self._mean - self.average)
            if self.generation == 1 or (age >= _RECENT and may_restart):
                self._follow_the_units()
        return {"search_std": float(self._cma._sigma)}

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in _OWN}
        return own | {"cma": {name: getattr(self._cma, name) for name in _KEPT}}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _OWN})
        self._cma = self._new_cma(self.average)
        vars(self._cma).update(state["cma"])

    @property
    def _mean(self) -> np.ndarray:
        return np.asarray(self._cma._mean * self._scales)

    def _follow_the_units(self) -> None:
        seen = np.concatenate(self._recent).astype(np.float64)
        inputs, outputs = np.split(seen, [self.units.shape[1]], axis=1)
        units = _usual(inputs, self.units[1])
        shift = np.abs(units[0] - self.units[0]) / np.maximum(units[1], self.units[1])
        has_changed = np.abs(np.log(units[1] / self.units[1])).mean() > _CLEAR_CHANGE
        if not (has_changed or shift.mean() > 1 or self.generation in (1, _FIRST_SETTLING)):
            return
        weights, spreads = self._mean, np.maximum(1.5 * outputs.std(axis=0), self._least_spreads)
        if self._layout.layers(weights)[-1].any():
            weights = self._converted(weights, units, inputs)
        if self.generation == 1:
            spreads = np.maximum(spreads, _LEAST_FIRST_SPREAD if self._is_warm else 1)
        self.units = units
        self._restart(weights, np.minimum(spreads, 1))

    def _converted(self, weights: np.ndarray, units: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Hidden units that have become linear hand their part to the last layer and start anew."""
        layers, width = self._layout.layers(weights), inputs.shape[1]
        # An input that has outgrown its units was cut, so it counts for no more than that.
        changes = np.array([units[0] - self.units[0], units[1]]) / self.units[1]
        shift, growth = changes.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        for layer in (layers[0], layers[-1])[: len(layers)]:
            layer[-1] += shift @ layer[:width]
            layer[:width] *= growth[:, None]
        is_linear = np.linalg.norm(layers[0][:-1], axis=0) < _LINEAR_BELOW
        if len(layers) > 1 and is_linear.any():
            standard = ((inputs - units[0]) / units[1]).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
            before = self._outputs(standard, weights)
            fresh = self._layout.initial(generator(self._seed, "units", self.generation))
            layers[0][:, is_linear] = self._layout.layers(fresh)[0][:, is_linear]
            layers[1][-1 - len(is_linear) : -1][is_linear] = 0
            lost = before - self._outputs(standard, weights)
            fit = np.linalg.lstsq(np.c_[standard, np.ones(len(lost))], lost, rcond=1e-3)[0]
            layers[-1][[*range(width), -1]] += fit
        return weights

    def _restart(self, weights: np.ndarray, spreads: np.ndarray) -> None:
        self.average, self._scales = weights, self._layout.scales(spreads)
        self._cma, self._restarted_at = self._new_cma(weights / self._scales), self.generation
        self._recent = []

    def _new_cma(self, mean: np.ndarray) -> Any:
        kind = cmaes.CMA if len(mean) <= _MOST_FOR_A_FULL_COVARIANCE else cmaes.SepCMA
        return kind(mean, self._std, population_size=self._population)


def _usual(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Each column's centre and scale, with far values drawn in. A constant one has `otherwise`."""
    low, high = np.quantile(values, [0.15, 0.85], axis=0)
    margin = np.where(high > low, 1.5 * (high - low), np.inf)
    near = values.clip(low - margin, high + margin)
    # A rare flag would seem huge.
    scale = np.where(np.isin(values, (0, 1)).all(axis=0), 0.5, near.std(axis=0))
    varies = np.ptp(near, axis=0) > LEAST_SCALE
    return np.array([near.mean(axis=0), np.where(varies, scale, otherwise)])
