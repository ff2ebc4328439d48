"""The check and its three outcomes: apply the rules, and where they leave a gap, look for a witness."""

from __future__ import annotations

from kerndsl.analysis.bounds import Scope
from kerndsl.analysis.rules import Prover
from kerndsl.analysis.verdict import Gap, Verdict
from kerndsl.analysis.witness import refute_condition, refute_psd
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

_SEARCHES = 4  # for each kind of doubt; each search costs a compilation


def check(tree: n.Node, parameters: Parameters, width: int | None = None) -> Verdict:
    """Whether the kernel is PSD at every trainable value, on `width` columns if that is known."""
    prover = Prover()
    proof = prover.prove(tree, Scope(parameters, width))
    assumed = tuple(gap for assumption in prover.assumptions for gap in assumption.gaps)
    if not prover.gaps and not assumed:
        return Verdict("proved", proof, parameters)

    # Such a kernel has no true values to search among.
    for gap in prover.gaps:
        if not gap.assumable:
            return Verdict("unknown", proof, parameters, gap)

    def is_assumed(gap: Gap) -> bool:
        return any(gap is other for other in assumed)

    for index, (gap, layout, condition) in enumerate(prover.doubts):
        if (index < _SEARCHES or is_assumed(gap)) and (
            witness := refute_condition(layout, condition, parameters)
        ):
            return Verdict("refuted", proof, parameters, gap, witness)
    first = (*prover.gaps, *assumed)[0]
    if witness := refute_psd(tree, parameters, width):
        return Verdict("refuted", proof, parameters, first, witness)
    if prover.gaps:
        return Verdict("unknown", proof, parameters, first)
    for node, own_width, _ in prover.assumptions:
        if node is not tree and (witness := refute_psd(node, parameters, own_width)):
            cause = "assume_psd is given a kernel that is not positive semidefinite"
            remedy = f"{witness}\nIf the whole kernel is valid, wrap the whole in assume_psd(...)."
            return Verdict("unknown", proof, parameters, Gap(node, cause, remedy, assumable=False))
    return Verdict("proved", proof, parameters, assumed=assumed)


def require_psd(tree: n.Node, parameters: Parameters, width: int | None = None) -> None:
    """Raise a `PSDError` unless the kernel is proved."""
    verdict = check(tree, parameters, width)
    if verdict.status != "proved":
        raise verdict.error()
