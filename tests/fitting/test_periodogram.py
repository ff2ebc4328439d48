import numpy as np
import pytest

from kerndsl.models.fitting.periodogram import find_periods


def wave(t, period, phase=0.3):
    return np.sin(2 * np.pi * t / period + phase)


def periods(t, y, count=1, **options):
    return [peak.period for peak in find_periods(t, y[:, None], count, **options)]


@pytest.mark.parametrize("seed", range(5))
def test_irregular_times_with_a_gap_and_a_trend(seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 100, 400)
    t = t[(t < 30) | (t > 55)]
    y = 0.01 * t**2 + wave(t, 3.7) + 0.5 * rng.normal(size=len(t))
    assert periods(1e6 * t + 1.7e9, y) == pytest.approx([3.7e6], rel=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_a_season_is_found_beneath_a_random_walk(seed):
    t = np.arange(1000.0)
    y = np.cumsum(np.random.default_rng(seed).normal(size=1000)) + 1.5 * wave(t, 12)
    assert periods(t, y) == pytest.approx([12], rel=0.005)


def test_the_fundamental_is_preferred_unless_the_kernel_is_a_sinusoid():
    t = np.arange(500.0)
    y = 0.5 * wave(t, 24) + wave(t, 12) + 0.2 * np.random.default_rng(0).normal(size=500)
    assert periods(t, y) == pytest.approx([24], rel=0.005)
    assert periods(t, y, 2, harmonic=False) == pytest.approx([12, 24], rel=0.005)


def test_overtones_and_known_periods_are_passed_over():
    t = np.arange(3000.0)
    y = wave(t, 24) + 0.7 * wave(t, 8) + 0.3 * wave(t, 168) + 0.2 * np.random.default_rng(0).normal(size=3000)
    assert periods(t, y, 2) == pytest.approx([24, 168], rel=0.005)
    assert periods(t, y, known=[24]) == pytest.approx([168], rel=0.005)


def test_nothing_is_found_where_nothing_varies():
    assert periods(np.ones(20), np.arange(20.0)) == []
    assert periods(np.arange(20.0), np.zeros(20)) == []
