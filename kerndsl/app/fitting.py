"""From a spec to a plan or a fitted model, and how each is reported."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerndsl.app import console
from kerndsl.app.dataset import Dataset, metadata, read_training
from kerndsl.app.holdout import Holdout
from kerndsl.app.spec import Spec


@dataclass(frozen=True)
class Fit:
    spec: Spec
    model: Any
    training: Dataset
    held: Dataset | None
    scores: Mapping[str, float] | None
    seconds: float

    def save(self, path: Path) -> None:
        self.model.save(path, metadata=metadata(self.training, self.spec.data))

    def to_dict(self) -> dict[str, Any]:
        holdout = self.held and {"rows": len(self.held.X), **(self.scores or {})}
        return {
            "kernel": str(self.model.kernel_),
            **self.spec.model.figures(self.model),
            "rows": len(self.training.X),
            "backends": sorted(self.model.plan_.backends),
            "params": self.model.kernel_.params,
            **self.training.to_dict(),
            "holdout": holdout,
            "plan": str(self.model.plan_.explain(self.spec.model.query)),
            "seconds": self.seconds,
        }

    def show(self) -> None:
        show_plan(self.model.plan_.explain(self.spec.model.query))
        console.section("Fitted kernel", console.code(f"{self.model.kernel_:.4}"))
        figures, rows = self.spec.model.figures(self.model), []
        if (likelihood := figures["log_likelihood"]) is not None:
            rows.append(("log likelihood", console.styled(f"{likelihood:.2f}", "bold")))
        if (noise := figures["noise"]) is not None:
            rows.append(("noise variance", console.styled(f"{noise:.4g} (std {math.sqrt(noise):.3g})")))
        console.section("Fit", console.aligned([*rows, ("time", f"{self.seconds:.1f} s")]))
        if self.held and self.scores:
            show_scores(f"Held out: {console.counted(len(self.held.X), 'row')}", self.scores)


def show_plan(plan: str) -> None:
    """With the backends that lost one a line, so that a terminal need not wrap them."""
    chosen, heading, lost = plan.partition("\nnot chosen: ")
    lost, newline, note = lost.partition("\n")
    reasons = heading + lost.replace(" · ", "\n" + " " * (len(heading) - 1))
    console.section("Plan", console.styled(chosen) + console.styled(reasons, "dim") + newline + note)


def show_scores(title: str, scores: Mapping[str, float]) -> None:
    rows = [
        (name, f"{value:.1%} within the 95% interval")
        if name == "coverage"
        else (name.upper(), f"{value:.4g}")
        for name, value in scores.items()
    ]
    console.section(title, console.aligned(rows))


def prepare(spec: Spec) -> tuple[Dataset, Dataset | None]:
    """The rows to fit, and any that are held out."""
    dataset = read_training(spec.kernel, spec.data)
    wrong, problem = spec.model.outside(dataset.targets)
    if wrong.any():
        sheet = dataset.sheet
        raise sheet.error(sheet.find(spec.data.target), int(wrong.argmax()), problem, "Choose another one.")
    if spec.data.holdout is None:
        return dataset, None
    held = Holdout.parse(spec.data.holdout).rows(dataset.X)
    # Held rows that the kernel cannot take would otherwise be found only after the fit.
    spec.kernel.meet(dataset.X)
    return dataset.rows(~held), dataset.rows(held)


def show_data(training: Dataset, held: Dataset | None) -> None:
    kinds = {"M": "dates", "m": "durations", "f": ""}
    inputs = [
        f"{name} ({kind})" if (kind := kinds.get(column.dtype.kind, f"{column.nunique()} labels")) else name
        for name, column in training.X.items()
    ]
    listed = ", ".join(inputs[:20]) + (f" and {len(inputs) - 20} more" if len(inputs) > 20 else "")
    rows = f"{training}" + (f" · {len(held.X):,} more held out" if held else "")
    console.section("Data", f"{training.sheet.path}\n{training.target} from {listed}\n{rows}")


def fit(spec: Spec, training: Dataset, held: Dataset | None) -> Fit:
    start = time.perf_counter()
    with console.progress("Fitting") as advance:

        def report(stage: str, evaluations: int, likelihood: float) -> None:
            advance(f"{stage} · {evaluations} evaluations · log likelihood {likelihood:.2f}", evaluations)

        model = spec.model.fit(spec.kernel, training.X, training.targets, report)
        seconds = time.perf_counter() - start
        scores = spec.model.scores(model, held.X, held.targets) if held else None
    return Fit(spec, model, training, held, scores, seconds)


def explain(spec: Spec, training: Dataset) -> dict[str, Any]:
    """The plan at the values as written. A fit plans again as they move."""
    plan, note = spec.model.plan(spec.kernel, training.X)
    with console.progress("Planning"):
        return {
            "kernel": str(spec.kernel.bind(training.X)),
            "noise": plan.params["noise"],
            "rows": len(training.X),
            "backends": sorted(plan.backends),
            "plan": "\n".join(filter(None, [plan.explain(spec.model.query), note])),
            **training.to_dict(),
        }
