"""Fit a global field on the sphere, and draw the map and its harmonic parts.

python examples/sphere.py [OUTPUT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import kerndsl as kd

# A synthetic climate on a 4° grid: warm tropics, one warm continent, storm tracks of five waves, and noise.
lon, lat = np.meshgrid(np.arange(-178.0, 180, 4), np.arange(-88.0, 90, 4))
east, north = np.radians(lon), np.radians(lat)
nearness = np.sin(north) * np.sin(0.4) + np.cos(north) * np.cos(0.4) * np.cos(east - 0.6)
field = 3 * np.cos(north) ** 2 + 2.5 * np.exp(5 * (nearness - 1))
field += np.exp(-(((np.abs(lat) - 45) / 14) ** 2)) * np.sin(5 * east + 4 * north)
observed = field + 0.5 * np.random.default_rng(0).normal(size=field.shape)
X, y = np.column_stack([lon.ravel(), lat.ravel()]), observed.ravel()

# The grid is closed under a shift of 4° in longitude, so the exact fit takes one small block a wavenumber.
gp = kd.GPRegressor("hkd(sphere(Matern52(0.5)), shift(90, period=360, column=0))").fit(X, y)
fitted = gp.predict(X).reshape(lon.shape)
print(f"{gp.kernel_}\nnoise {gp.noise_:.3f}\n{gp.plan_.explain()}")
print(f"error of the observations {np.std(observed - field):.3f}, of the fit {np.std(fitted - field):.3f}")

# The posterior mean is Σ αᵢ k(·, xᵢ), so with hkd(..., part=t) in the place of k it keeps wavenumber t alone.
# On the grid itself that is one frequency of a DFT along the longitudes.
spectrum = np.fft.rfft(fitted)
parts = {t: np.fft.irfft(spectrum * (np.arange(spectrum.shape[1]) == t)) for t in (0, 1, 2, 5)}
maps = {"Observations": observed, "Posterior mean": fitted}
maps |= {f"Part {t}" + " (with the mean)" * (t == 0): part for t, part in parts.items()}

figure = Figure(figsize=(11, 8), layout="constrained")
panels = figure.subplots(3, 2, subplot_kw={"projection": "mollweide"}).ravel()
for axes, (title, values) in zip(panels, maps.items(), strict=True):
    waves = abs(values.mean()) < 1e-9
    low, high = (-1.2, 1.2) if waves else (field.min(), field.max())
    mesh = axes.pcolormesh(east, north, values, cmap="RdBu_r" if waves else "magma", vmin=low, vmax=high)
    axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(mesh, shrink=0.7)
figure.savefig(path := sys.argv[1] if len(sys.argv) > 1 else "sphere.png", dpi=110)
print(f"wrote {path}")
