"""Forecast CO2 at Mauna Loa, as a line, a slow departure from it, a seasonal cycle and what is left.

python examples/forecast.py [picture.png]
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import kerndsl as kd

weekly = pd.read_csv(Path(__file__).parent / "data" / "co2_weekly.csv", parse_dates=["date"]).dropna()
data = weekly.resample("MS", on="date").mean().dropna().reset_index()
past, future = data[data.date < "1997"], data[data.date >= "1997"]

gp = kd.GPRegressor(
    """
    trend     = Matern32(10 * year)
    seasonal  = RBF(100 * year) * Periodic(1, period=fixed(year))
    irregular = Matern32(0.5 * year)
    trend + seasonal + irregular
    """,
    mean="linear",
).fit(past[["date"]], past.co2)
scores = gp.scores(future[["date"]], future.co2)
print(gp.summary())
print(f"\n{len(future)} held-out months:", ", ".join(f"{name} {value:.3f}" for name, value in scores.items()))

dates = pd.DataFrame({"date": pd.date_range("1985", "2005", freq="10D")})
parts = {name: gp.predict(dates, return_std=True, component=name) for name in gp.components_}

if len(sys.argv) > 1:
    figure = Figure(figsize=(9, 9), layout="constrained")
    top, *others = figure.subplots(4, sharex=True, height_ratios=[3, 1, 1, 1])
    top.fill_between(dates.date, *gp.predict_interval(dates), alpha=0.25, label="95% interval")
    top.plot(dates.date, gp.predict(dates), lw=1, label="prediction")
    top.plot(past.date, past.co2, ".", color="black", ms=3, label="fitted")
    top.plot(future.date, future.co2, ".", color="tab:red", ms=3, label="held out")
    top.set(ylabel="CO2 (ppm)", xlim=(dates.date.min(), dates.date.max()), ylim=(340, None))
    top.legend()
    for axes, name in zip(others, ["trend", "seasonal", "irregular"], strict=True):
        mean, std = parts[name]
        axes.plot(dates.date, mean, lw=1)
        axes.set(ylabel=name)
        if name == "irregular":  # the others trade a constant with the mean, which would swamp their bands
            axes.fill_between(dates.date, mean - 2 * std, mean + 2 * std, alpha=0.25)
    figure.savefig(sys.argv[1])
