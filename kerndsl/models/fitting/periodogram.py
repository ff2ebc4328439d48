"""Likely periods of a series whose times may be irregular, with gaps and a trend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_OVERSAMPLING = 8  # frequencies within the width of one peak
_MOST_BINS = 2**23
_HARMONICS = 6  # taken out with a period's fundamental, for a kernel that can follow any shape
_BAND = 12  # the fewest independent frequencies from which a background level is taken
_CLEAR = 8  # a peak this many times its background arises by chance once in 3,000 frequencies


class Peak(NamedTuple):
    """`share` is the part of the detrended variance that it explains."""

    period: float
    share: float


def typical_gap(column: np.ndarray) -> float:
    """The median distance between neighbouring values that differ."""
    gaps = np.diff(np.unique(column))
    return float(np.median(gaps)) if len(gaps) else 1.0


class _Series:
    """Times scaled to [0, 1], so that a frequency counts cycles, and what is still unexplained at them."""

    def __init__(self, times: np.ndarray, y: np.ndarray) -> None:
        self.span = float(np.ptp(times))
        self.t = (times - times.min()) / self.span
        trend = np.polynomial.legendre.legvander(2 * self.t - 1, min(3, len(times) // 16))
        self.y = y - trend @ np.linalg.lstsq(trend, y)[0]
        self.total = float(np.sum(self.y**2))
        # Each time moves to the nearest of 8 bins a gap, and the transform of the bins is one FFT.
        gaps = self.span / typical_gap(times)
        self.size = min(2 ** math.ceil(math.log2(8 * _OVERSAMPLING * gaps)), _MOST_BINS)
        self.bins = np.rint(self.t * (self.size // _OVERSAMPLING)).astype(int)
        self.count = min(round(0.5 * gaps * _OVERSAMPLING), self.size // 8) + 2

    def power(self) -> np.ndarray:
        """At each frequency, the sum of squares that a sinusoid would explain."""
        spectra = (np.fft.rfft(np.bincount(self.bins, y), self.size)[: self.count] for y in self.y.T[:4])
        return np.sum([np.abs(spectrum) ** 2 for spectrum in spectra], axis=0) * (2 / len(self.t))

    def remove(self, cycles: float, harmonics: int) -> None:
        for order in range(1, harmonics + 1):
            if order == 1 or order * cycles * _OVERSAMPLING < self.count:
                phase = 2 * math.pi * order * cycles * self.t
                waves = np.column_stack([np.cos(phase), np.sin(phase)])
                self.y = self.y - waves @ np.linalg.lstsq(waves, self.y, rcond=1e-6)[0]


def _background(power: np.ndarray) -> np.ndarray:
    """The level of the spectrum between its lines, from medians over bands that widen with the frequency."""
    edges = [0]
    while edges[-1] < len(power):
        edges.append(edges[-1] + max(_BAND * _OVERSAMPLING, edges[-1] // 3))
    bands = np.split(power, edges[1:-2])
    middles = np.log1p(np.cumsum([len(band) for band in bands]) - np.array([len(band) / 2 for band in bands]))
    levels = np.log([max(np.median(band), 1e-300) / math.log(2) for band in bands])
    # Below the first band the level goes on rising as it did, at most like a random walk's.
    fall = np.clip(-np.polyfit(middles[:4], levels[:4], 1)[0], 0, 2) if len(bands) > 1 else 0
    where = np.log1p(np.arange(len(power)))
    return np.exp(np.interp(where, middles, levels) + fall * np.maximum(middles[0] - where, 0))


def _summit(power: np.ndarray, index: int) -> float:
    """The cycles at the top of the parabola through a peak and its two neighbours."""
    left, top, right = power[index - 1 : index + 2]
    return (index + 0.5 * (left - right) / (left - 2 * top + right)) / _OVERSAMPLING


def _strongest(power: np.ndarray, fundamental: bool) -> tuple[float, float] | None:
    """The cycles and the power of the most marked peak."""
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    if not len(peaks := peaks[peaks >= 1.5 * _OVERSAMPLING]):
        return None
    # Height alone would pick the slow swings of a random walk, and contrast alone the faintest overtone.
    contrast = power[peaks] / _background(power)[peaks]
    best = peaks[np.argmax(contrast * np.sqrt(power[peaks] / power.max()))]
    cycles = _summit(power, best)
    clear = peaks[(contrast > _CLEAR) & (power[peaks] > 0.03 * power[best])] / _OVERSAMPLING
    orders = (k for k in range(_HARMONICS, 1, -1) if np.any(np.abs(clear - cycles / k) <= 0.2))
    return cycles / (next(orders, 1) if fundamental else 1), power[best]


def find_periods(
    times: np.ndarray, y: np.ndarray, count: int, known: Sequence[float] = (), harmonic: bool = True
) -> list[Peak]:
    """Up to `count` periods of the (rows, targets) values, beyond those known, the most marked first.

    Each is subtracted before the next is sought, and its aliases and side lobes with it. With `harmonic`,
    a period stands for its overtones too, and a fundamental is preferred to a stronger overtone.
    """
    if len(times) < 4 or not np.ptp(times):
        return []
    series, harmonics = _Series(times, y), _HARMONICS if harmonic else 1
    for period in known:
        series.remove(series.span / period, harmonics)
    found: list[Peak] = []
    while len(found) < count and series.total > 0 and (peak := _strongest(series.power(), harmonic)):
        found.append(Peak(series.span / peak[0], peak[1] / series.total))
        series.remove(peak[0], harmonics)
    return found
