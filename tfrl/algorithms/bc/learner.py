from tfrl.algorithms.bc import BcSettings
from tfrl.algorithms.learner import Batch, Setup, Update
from tfrl.algorithms.shared.policies import Imitator
from tfrl.backend import tf
from tfrl.networks.seeds import Seed


class BcLearner:
    acting_weights = ("actor",)

    def __init__(self, settings: BcSettings, setup: Setup) -> None:
        self._policy = Imitator(settings.network, settings.optimizer, setup)
        self.act, self.predict = self._policy.act, self._policy.predict
        self.weights = {"actor": self._policy.actor}
        self.training_state = {"actor_optimizer": self._policy.optimizer.state}

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        metrics = self._policy.update(batch.observation, batch.action, batch.weight)
        return Update(metrics, tf.zeros_like(batch.reward))
