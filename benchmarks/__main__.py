"""Time kerndsl beside its peers, check that the answers agree, and print a table for each case."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.harness import OURS, Case, measure, use_native_blas


def report(case: Case, data: Path | None, peers: bool) -> bool:
    """Print the case's table, and return whether every answer agreed."""
    print(
        f"\n### {case.name}\n\n{case.work}\n\n"
        "| | first call | warm | peak memory | answer |\n|---|---|---|---|---|"
    )
    timings, agreed = {}, True
    for contender in case.contenders if peers else [OURS]:
        timing = timings[contender] = measure(case, contender, data)
        good, remark = (True, "") if contender == OURS else case.judge(timings[OURS].answer, timing.answer)
        agreed &= good
        warm = "" if case.cold else f"{timing.warm:.3g} s"
        cells = (
            contender,
            f"{timing.first:.3g} s",
            warm,
            f"{timing.peak_bytes / 1e9:.2f} GB",
            remark + " (FAILS)" * (not good),
        )
        print("| " + " | ".join(cells) + " |", flush=True)
    ours = timings.pop(OURS)
    if timings:
        name, best = min(timings.items(), key=lambda item: item[1].warm)
        ratios = [("as fast as", best.warm / ours.warm, case.target)]
        ratios += (
            [("less memory than", best.peak_bytes / ours.peak_bytes, case.memory_target)]
            if case.memory_target
            else []
        )
        print()
        for what, ratio, target in ratios:
            print(
                f"{ratio:.1f}× {what} {name} (target {target:g}×: {'met' if ratio >= target else 'MISSED'})"
            )
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument(
        "--data", type=Path, help="the folder of public tables; cases that need it are otherwise skipped"
    )
    parser.add_argument("--no-peers", action="store_true", help="time kerndsl alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    use_native_blas()
    cases = [CASES[name] for name in arguments.cases or CASES]
    for case in cases:
        if case.needs_data and not arguments.data:
            print(f"{case.name} is skipped: it needs --data", file=sys.stderr)
    results = [
        report(case, arguments.data, not arguments.no_peers)
        for case in cases
        if arguments.data or not case.needs_data
    ]
    sys.exit(0 if all(results) else "some answers did not agree")


if __name__ == "__main__":
    main()
