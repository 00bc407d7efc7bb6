from dataclasses import dataclass

from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, Condition, derived, setting

_WARMS_UP = Condition("agents with replay", lambda c: c.applies("warmup_steps"))
_HOLDING = Condition("runs with longest_hold_steps above 1", lambda c: c.longest_hold_steps > 1)


# fmt: off
@dataclass(frozen=True)
class HoldSettings:
    """Random actions"""

    longest_hold_steps: int = setting(1, "A random action, in warm-up or by epsilon, is held for 1 to this many steps.", POSITIVE, only=_WARMS_UP)
    hold_until_step: int = derived(lambda c: c.steps // 10, "After this step none is held. Default: a tenth of steps.", NOT_NEGATIVE, only=_HOLDING)
# fmt: on
