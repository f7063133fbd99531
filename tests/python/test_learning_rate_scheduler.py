import pytest

import nbla.utils.learning_rate_scheduler as L

RATES = {
    "polynomial": (L.PolynomialScheduler(16, 4, 2), [16, 9, 4, 1, 0]),
    "cosine": (L.CosineScheduler(4, 3), [4, 3, 1, 0]),
    "exponential": (L.ExponentialScheduler(8, 0.5, 2), [8, 8, 4, 4, 2]),
    "step": (L.StepScheduler(8, 0.5, [3, 1, 3]), [8, 4, 4, 1, 1]),
    "warmup": (L.LinearWarmupScheduler(L.ExponentialScheduler(9, 2), 3), [3, 12, 36, 72]),
    "no warmup": (L.LinearWarmupScheduler(L.ExponentialScheduler(9, 2), 0), [9, 18]),
}


@pytest.mark.parametrize("name", RATES)
def test_rates(name):
    scheduler, rates = RATES[name]
    assert [scheduler.get_learning_rate(step) for step in range(len(rates))] == pytest.approx(rates)


def test_undefined_rates_are_errors():
    unused = L.CosineScheduler(1, 0)
    with pytest.raises(ValueError, match="CosineScheduler: max_iter must be positive, got 0"):
        unused.get_learning_rate(0)
    with pytest.raises(ValueError, match="step 5 is past max_iter"):
        L.PolynomialScheduler(1, 4, 0.9).get_learning_rate(5)
