"""Every example runs as a script, and its result is right."""

import runpy
import sys
from pathlib import Path

import jax
import matplotlib.image
import numpy as np
import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def forecast(found):
    assert found["scores"]["rmse"] < 2.5
    assert found["scores"]["coverage"] > 0.75
    total = sum(mean for mean, _ in found["parts"].values())
    assert total == pytest.approx(found["gp"].predict(found["dates"]))
    assert 5 < np.ptp(found["parts"]["seasonal"][0]) < 8


def pipeline(found):
    assert found["accuracy"] > 0.94
    assert found["search"].cv_results_["mean_test_score"][0] < 0.9


def numpyro_inference(found):
    for name, value in found["truth"].items():
        low, high = np.quantile(found["samples"][name], [0.005, 0.995])
        assert low < value < high < 30 * low


def bayesian_optimisation(found):
    assert found["y"].min() < found["MINIMUM"] + 0.05 < found["y"][: found["FIRST"]].min()


def sphere(found):
    assert found["gp"].plan_.backends == {"harmonic"}
    assert found["gp"].noise_ == pytest.approx(0.25, rel=0.1)
    assert np.std(found["fitted"] - found["field"]) < 0.15


def priors(found):
    assert [len(axes.lines) for axes in found["panels"]] == [3] * len(found["KERNELS"])
    for line in found["panels"][1].lines:  # the draws of a cycle of period 2 repeat
        x, draw = line.get_data()
        assert np.interp(x[:400] + 2, x, draw) == pytest.approx(draw[:400], abs=0.02)


CHECKS = {
    check.__name__: check
    for check in (forecast, pipeline, numpyro_inference, bayesian_optimisation, sphere, priors)
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(path), str(picture := tmp_path / "picture.png")])
    x64 = jax.config.jax_enable_x64
    try:
        CHECKS[path.stem](runpy.run_path(str(path), run_name="__main__"))
    finally:
        jax.config.update("jax_enable_x64", x64)
    if "savefig" in path.read_text():
        assert matplotlib.image.imread(picture).std() > 0.05
