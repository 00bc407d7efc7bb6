"""Values that change with the step, and events that recur."""


def linear(start: float, end: float, duration: int, step: int) -> float:
    return start + (end - start) * min(step / duration, 1.0)


def exponential(start: float, end: float, duration: int, step: int) -> float:
    return start * (end / start) ** min(step / duration, 1.0)


def is_due(period: int, before: int, after: int) -> bool:
    """Whether a multiple of `period` was passed. A counter need not land on it; 0 means never."""
    return period > 0 and after // period > before // period
