"""A fitted Gaussian process on one screen."""

from __future__ import annotations

import numpy as np

from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.models.conditioned import Conditioned
from kerndsl.planner.explain import Explanation

_MOST_NUMBERS = 12


def summary(state: Conditioned) -> Explanation:
    data, history, (rows, targets) = state.data, state.history, state.data.columns_of_y.shape
    heading = ["GPRegressor", _count(rows, "row"), *([_count(targets, "target")] if targets > 1 else [])]
    heading += [f"fitted to {data.transform.name}(y)"] if data.transform.name else []
    facts = {
        "kernel": f"{state.kernel:.4}",
        "mean": _mean(state),
        "noise": _noise(state.plan.noise) + (", learned" if history["learned_noise"] else ", given"),
        "log likelihood": f"{state.log_likelihood:,.3f}",
        "fit": _fit(state),
    }
    parameters = {
        key: _parameter(state, key) + ("  (at its bound)" if key in history["at_bounds"] else "")
        for key in state.kernel.params
    }
    sections = [
        "\n".join([" · ".join(heading), _table(facts)]),
        _table(parameters),
        state.plan.explain("predict"),
        "\n".join(f"note: {note}" for note in history["notes"]),
    ]
    return Explanation("\n\n".join(filter(None, sections)))


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows), default=0) + 2
    return "\n".join(
        name.ljust(width) + text.replace("\n", "\n" + " " * width) for name, text in rows.items()
    )


def _numbers(values: np.ndarray, digits: int = 4) -> str:
    shown = [f"{value:.{digits}g}" for value in values[:_MOST_NUMBERS]] + ["…"] * (
        len(values) > _MOST_NUMBERS
    )
    return shown[0] if len(shown) == 1 else f"[{', '.join(shown)}]"


def _parameter(state: Conditioned, key: str) -> str:
    parameter = state.kernel.parameters[key]
    if parameter.unit or parameter.value.ndim > 1:  # the printer knows units and shapes
        return describe(n.Param("."), {".": parameter})
    return _numbers(parameter.value.ravel())


def _mean(state: Conditioned) -> str:
    trend, coefficients = state.data.trend, state.posterior.coefficients
    if state.data.mean == "zero":
        return "zero"
    level = _numbers(trend.offset + coefficients[0], 6)
    if state.data.mean == "constant":
        return f"constant, {level}"
    names, kinds = state.schema.names, state.schema.kinds
    slopes = [
        f"slope in {names[i] if names else f'column {i}'}: {_numbers(slope)}{' a day' * (kinds[i] == 'date')}"
        for i, slope in zip(trend.columns, trend.slopes @ coefficients, strict=True)
    ]
    slopes[_MOST_NUMBERS:] = ["…"] * (len(slopes) > _MOST_NUMBERS)
    return "\n".join([f"linear, {level} at the mean of the inputs", *slopes])


def _noise(noise: np.ndarray) -> str:
    if noise.ndim:
        return f"one variance a row, from {noise.min():.4g} to {noise.max():.4g}"
    return f"variance {noise:.4g} (std {np.sqrt(noise):.4g})"


def _fit(state: Conditioned) -> str:
    history = state.history
    if not history["evaluations"]:
        outcome = "none: the values are as written"
    else:
        ending = "converged" if history["converged"] else "did not converge"
        outcome = f"{ending} in {_count(history['evaluations'], 'evaluation')}"
    if history["at_bounds"]:
        outcome += f"; at their bounds: {', '.join(history['at_bounds'])}"
    if added := len(state.data.y) - history["rows"]:
        outcome += f"; {_count(added, 'row')} added since"
    return outcome
