"""Draw samples from the priors that sums, products and a Rescaling make.

python examples/priors.py [OUTPUT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import kerndsl as kd

KERNELS = {
    "A smooth trend": "RBF(3)",
    "A cycle": "Periodic(1, period=2)",
    "Rough detail": "Matern12(1)",
    "Sum: a trend and a cycle": "RBF(3) + 0.1 * Periodic(1, period=2)",
    "Sum: a trend and detail": "RBF(3) + 0.02 * Matern12(1)",
    "Product: a cycle that drifts": "RBF(6) * Periodic(1, period=2)",
    "Product: a cycle that grows": "Linear() * Periodic(1, period=2)",
    "Rescaling: a burst": "RBF(0.3) * Rescaling(1 / (1 + x^2))",
    "Rescaling: a rough regime sets in": "RBF(3) + Matern12(1) * Rescaling(sigmoid(4 * x))",
}

x = np.linspace(-8, 8, 500)
figure = Figure(figsize=(12, 7.5), layout="constrained")
panels = figure.subplots(3, 3, sharex=True).ravel()
for seed, (axes, (title, expression)) in enumerate(zip(panels, KERNELS.items(), strict=True)):
    k = kd.kernel(expression)
    band = 2 * np.sqrt(k.diag(x))
    axes.fill_between(x, -band, band, color="0.92", linewidth=0)
    axes.plot(x, kd.compile(k, x, backend="exact", seed=seed).sample(3), linewidth=1)
    axes.set_title(f"{title}\n{expression}", fontsize=10)
    axes.margins(x=0)
figure.suptitle("Three draws from each prior, and two standard deviations")
figure.savefig(path := sys.argv[1] if len(sys.argv) > 1 else "priors.png", dpi=110)
print(f"wrote {path}")
