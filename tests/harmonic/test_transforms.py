"""The DFT by matrix, by folded matrix and by FFT, and the check on conjugate gradients."""

import jax
import numpy as np
import pytest
from orbits import normal

from kerndsl.linalg.conjugate import conjugate_gradients
from kerndsl.linalg.fourier import Fourier, difference

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("orders", [(2, 2), (3, 4), (256,), (258,), (2, 3, 5, 42)])
def test_transforms_agree_with_numpy(orders):
    fourier = Fourier.of(orders)
    v = normal(fourier.size, 3)
    even = v + v[difference(orders, 0, np.arange(len(v)))]

    def expected(v):
        spectrum = np.fft.fftn(v.reshape(*orders, 3), axes=range(len(orders))).reshape(-1, 3)[fourier.kept]
        return np.stack([spectrum.real, spectrum.imag])

    forward, back, cosines = jax.jit(
        lambda f: (f.forward(v), f.backward(f.forward(v)), f.even()(even[f.kept]))
    )(fourier)
    np.testing.assert_allclose(forward, expected(v)[: fourier.parts], atol=1e-11)
    np.testing.assert_allclose(back, v * len(v), atol=1e-10)
    np.testing.assert_allclose(cosines, expected(even)[:1], atol=1e-11)


def test_a_solve_that_does_not_converge_is_nan():
    spectrum = np.logspace(-9, 0, 3000)
    b = np.stack([np.ones(3000), 1e-200 * (spectrum > 0.1), np.zeros(3000)])
    x = np.asarray(conjugate_gradients(lambda v: v * spectrum, lambda v: v, b, 1e-8, 1.0))
    assert np.isnan(x[0]).all()
    np.testing.assert_allclose(x[1:], b[1:] / spectrum, rtol=1e-6)
