"""Every entry of the catalog against the facts that it claims."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.stats import qmc

from kerndsl.catalog.reference import page
from kerndsl.catalog.registry import FAMILIES
from kerndsl.catalog.sanity import verify
from kerndsl.numerics import float64

ENTRIES = [entry for family in FAMILIES.values() for entry in family]
OTHER_STRUCTURES = {
    "Matern": [{"nu": 0.2}, {"nu": 2.2}],
    "Wendland": [{"smoothness": 0, "dimension": 1}, {"smoothness": 3, "dimension": 10}],
    "Bessel": [{"nu": 4.2}],
    "ArcCosine": [{"order": 0}, {"order": 2}],
}


def cases(keep=lambda entry: True):
    def structures(entry):
        default = {
            a.name: 3 if a.default is None else a.default for a in entry.arguments if a.kind == "structure"
        }
        return [default, *OTHER_STRUCTURES.get(entry.name, [])]

    return pytest.mark.parametrize(
        ("entry", "structure"),
        [
            pytest.param(entry, structure, id="-".join(map(str, [entry.name, *structure.values()])))
            for entry in filter(keep, ENTRIES)
            for structure in structures(entry)
        ],
    )


def values(entry, structure, factor, columns):
    """The defaults times a factor; different for each column where the entry allows that."""
    found = {}
    for a in entry.arguments:
        if a.kind != "structure":
            start = a.array(**structure) + 0.1 if a.array else np.float64(a.default + 0.1)
            found[a.name] = start * factor * (np.linspace(1, 1.5, columns) if a.per_column else 1)
    return found


def tile(entry, structure):
    return lambda x, values: entry.value(x[:, :, None], x[:, None, :], **structure, **values)


@cases()
def test_validity_and_facts(entry, structure):
    """Symmetry, eigenvalues, each claimed fact and finite gradients. test_register sees each check fail."""
    verify(entry, **structure)


@cases(lambda entry: entry.reads == "numbers")
def test_gradients_at_repeated_rows_and_float32(entry, structure):
    columns = int(min(2, entry.max_columns(**structure)))
    random = np.random.default_rng(1)
    x, direction = (np.tile(random.uniform(0.1, 0.9, (columns, 4)), 2) for _ in range(2))
    start, weights = values(entry, structure, 0.8, columns), random.normal(size=(8, 8))

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def loss(x, values):
        return (tile(entry, structure)(x, values) * weights.astype(x.dtype)).sum()

    with float64():
        value, (by_x, by_values) = jax.device_get(loss(x, start))
        # Copies of a row move together, so the distance of 0 stays and even a rough kernel has a slope.
        h = 1e-6
        ahead, behind = (
            float(loss(x + step * direction, {key: v * (1 + step) for key, v in start.items()})[0])
            for step in (h, -h)
        )
    slope = np.sum(by_x * direction) + sum(np.sum(by_values[key] * v) for key, v in start.items())
    assert slope == pytest.approx((ahead - behind) / (2 * h), rel=1e-6, abs=1e-7)

    single, (single_by_x, _) = loss(*jax.tree.map(np.float32, (x, start)))
    assert single.dtype == np.float32
    assert single == pytest.approx(value, rel=1e-4, abs=1e-5)
    np.testing.assert_allclose(single_by_x, by_x, atol=1e-4 * (1 + np.abs(by_x).max()))


def test_every_stationary_entry_has_a_spectrum():
    # A spectrum has mass 1, which a constant does not; its one feature is exact.
    assert [entry.name for entry in ENTRIES if entry.stationary and not entry.spectrum] == ["Constant"]


@cases(lambda entry: entry.spectrum)
@float64()
def test_stationary_entries(entry, structure):
    """The spectrum averages to the value, also away from where it was drawn. A large offset is harmless."""
    spectrum, columns = entry.spectrum, int(min(3, entry.max_columns(**structure)))
    x = np.random.default_rng(2).integers(-64, 64, (columns, 10)) / 64 * np.geomspace(1 / 128, 4, 10)
    x = np.round((x - x[:, :1]) * 2**12) / 2**12
    start, gram = values(entry, structure, 0.8, columns), jax.jit(tile(entry, structure))
    np.testing.assert_allclose(gram(x + 2.0**32, start), gram(x, start), atol=1e-13)

    draws = spectrum.draw(qmc.Sobol(columns + 1, seed=0).random(2**15), **structure, **start)
    frequencies = jax.jit(functools.partial(spectrum.frequencies, **structure))
    log_density = (
        jax.jit(spectrum.log_density) if spectrum.log_density else lambda draws, **_: np.zeros(len(draws))
    )
    moved = {key: value * (1.3 + 0.2 * i) for i, (key, value) in enumerate(start.items())}
    for current in (start, moved):
        weights = np.exp(np.subtract(*jax.device_get([log_density(draws, **at) for at in (current, start)])))
        waves = np.exp(1j * np.asarray(frequencies(draws, **current)) @ x)
        np.testing.assert_allclose(
            weights @ waves / weights.sum(), np.asarray(gram(x, current))[0], atol=0.012
        )


def test_the_reference_page_is_current():
    written = (Path(__file__).parents[2] / "docs" / "catalog.md").read_text(encoding="utf-8")
    assert written == page(), "run: python -m kerndsl.catalog.reference docs/catalog.md"
