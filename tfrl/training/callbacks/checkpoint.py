"""Saves what a resumed run needs: on a schedule, at the end, and when an environment fails."""

from typing import Any

from tfrl.common.schedules import is_due
from tfrl.envs.validation import EnvFault
from tfrl.storage.folder import RunFolder
from tfrl.training.callbacks.delivery import Delivery
from tfrl.training.settings import LoopSettings
from tfrl.training.trainer import Callback, CallbackError, Trainer


class Checkpoint(Callback):
    def __init__(
        self, folder: RunFolder, settings: LoopSettings, delivery: Delivery, saved: dict[str, Any]
    ) -> None:
        self._folder, self._settings, self._delivery = folder, settings, delivery
        self._is_resumed, self._saved = bool(saved), (saved.get("delivered") or {}).get("steps")

    def on_start(self, trainer: Trainer) -> None:
        self._saved = self._revision(trainer, self._saved) if self._is_resumed else None

    def on_step(self, trainer: Trainer) -> None:
        period = self._settings.checkpoint_every_steps
        if is_due(period, trainer.previous_step, trainer.step) and not trainer.is_stopping:
            self._save(trainer)

    def on_stop(self, trainer: Trainer) -> None:
        if self._saved != self._revision(trainer, self._delivery.step(trainer)):
            self._save(trainer)

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        """When an environment or a user's callback fails, all that was learnt is sound."""
        if isinstance(error, CallbackError):
            if is_due(self._settings.checkpoint_every_steps, trainer.previous_step, trainer.step):
                self._save(trainer)
        elif isinstance(error, EnvFault):
            self._save(trainer)
            plan = trainer.plan
            ignores_a_mask = plan.traits.offers_mask and not plan.interface.is_masked
            hint = "If the action was illegal, start a new run with action_mask=true. "
            error.args = (
                f"{error}\n{hint * ignores_a_mask}The run has a checkpoint at this step, and "
                "--resume goes on with another episode.",
            )

    def _save(self, trainer: Trainer) -> None:
        self._folder.save_checkpoint(trainer.step, trainer.state(), self._settings.keep_checkpoints)
        self._saved = self._revision(trainer, self._delivery.step(trainer))

    def _revision(self, trainer: Trainer, delivered_step: int | None) -> tuple[Any, ...]:
        return trainer.step, delivered_step or trainer.step, trainer.agent.policy.calibration.moment
