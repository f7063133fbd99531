"""Learning rates as functions of the step: ``solver.set_learning_rate(scheduler.get_learning_rate(i))``."""

import math
from collections.abc import Iterable

from nbla.base.iterables import rereadable


def _positive(scheduler: object, argument: str, value: int) -> int:
    """Checked when a rate is asked for, since programs make schedules that they never use."""
    if not value > 0:
        raise ValueError(f"{type(scheduler).__name__}: {argument} must be positive, got {value}")
    return value


class BaseLearningRateScheduler:
    """The interface of a scheduler."""

    def get_learning_rate(self, iter: int) -> float:
        """The learning rate of step ``iter``, counted from 0."""
        raise NotImplementedError(f"{type(self).__name__} must define get_learning_rate(iter)")


class PolynomialScheduler(BaseLearningRateScheduler):
    """``init_lr * (1 - iter / max_iter) ** power``."""

    def __init__(self, init_lr: float, max_iter: int, power: float) -> None:
        self.init_lr = init_lr
        self.max_iter = max_iter
        self.power = power

    def get_learning_rate(self, iter: int) -> float:
        remaining = 1 - iter / _positive(self, "max_iter", self.max_iter)
        if remaining < 0 and self.power % 1:
            raise ValueError(f"PolynomialScheduler: step {iter} is past max_iter, which is {self.max_iter}")
        return self.init_lr * math.pow(remaining, self.power)


class CosineScheduler(BaseLearningRateScheduler):
    """``init_lr * (1 + cos(pi * iter / max_iter)) / 2``."""

    def __init__(self, init_lr: float, max_iter: int) -> None:
        self.init_lr = init_lr
        self.max_iter = max_iter

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * (1 + math.cos(math.pi * iter / _positive(self, "max_iter", self.max_iter))) / 2


class ExponentialScheduler(BaseLearningRateScheduler):
    """``init_lr * gamma ** (iter // iter_interval)``."""

    def __init__(self, init_lr: float, gamma: float, iter_interval: int = 1) -> None:
        self.init_lr = init_lr
        self.gamma = gamma
        self.iter_interval = iter_interval

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * self.gamma ** (iter // _positive(self, "iter_interval", self.iter_interval))


class StepScheduler(BaseLearningRateScheduler):
    """``init_lr``, multiplied by ``gamma`` at each of ``iter_steps``."""

    def __init__(self, init_lr: float, gamma: float, iter_steps: Iterable[int]) -> None:
        self.init_lr = init_lr
        self.gamma = gamma
        self.iter_steps = rereadable(iter_steps)

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * self.gamma ** sum(iter >= step for step in self.iter_steps)


class LinearWarmupScheduler(BaseLearningRateScheduler):
    """The rate of ``scheduler``, times ``(iter + 1) / warmup_iter`` in the first ``warmup_iter`` steps."""

    def __init__(self, scheduler: BaseLearningRateScheduler, warmup_iter: int) -> None:
        self.scheduler = scheduler
        self.warmup_iter = warmup_iter

    def get_learning_rate(self, iter: int) -> float:
        rate = self.scheduler.get_learning_rate(iter)
        return rate * (iter + 1) / self.warmup_iter if iter < self.warmup_iter else rate
