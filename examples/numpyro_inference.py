"""Sample a kernel's parameters with NumPyro's NUTS, on an emitted log likelihood.

python examples/numpyro_inference.py [picture.png]
"""

import sys

import jax
import numpy as np
import numpyro
from matplotlib.figure import Figure
from numpyro.distributions import LogNormal
from numpyro.infer import MCMC, NUTS

import kerndsl as kd

jax.config.update("jax_enable_x64", True)

truth = {"variance": 1.5, "ell": 0.8, "noise": 0.04}
rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 64)
k = kd.kernel("variance * Matern52(ell)", variance=truth["variance"], ell=truth["ell"])
plan = kd.compile(k, x, noise=truth["noise"])
y = plan.sample()[:, 0] + rng.normal(0, truth["noise"] ** 0.5, len(x))
log_likelihood = kd.emit.log_likelihood(plan)


def model() -> None:
    priors = {"variance": LogNormal(0, 1), "ell": LogNormal(0, 1), "noise": LogNormal(-2, 2)}
    params = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
    numpyro.factor("y", log_likelihood(params, y))


mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=500, progress_bar=False)
mcmc.run(jax.random.key(0))
samples = {name: np.asarray(draws) for name, draws in mcmc.get_samples().items()}
for name, value in truth.items():
    low, high = np.quantile(samples[name], [0.025, 0.975])
    print(f"{name:9} true {value:<5} 95% interval {low:.3f} to {high:.3f}")

if len(sys.argv) > 1:
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, (name, value) in zip(figure.subplots(1, 3), truth.items(), strict=True):
        axes.hist(samples[name], 30)
        axes.axvline(value, color="black", label="true value")
        axes.set(xlabel=name, yticks=[])
    axes.legend()
    figure.savefig(sys.argv[1])
