"""The search for a few points at which a kernel fails. It is deterministic, and compiles once a width."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.analysis.inputs import admitted
from kerndsl.analysis.layout import Layout, lay_out, narrowest
from kerndsl.analysis.motions import Condition, is_unbound
from kerndsl.analysis.verdict import Witness
from kerndsl.codegen import Covariance
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters, values
from kerndsl.numerics import compiled, float64

SET_SIZE = 16
_SETS = 96
_MAX_COPIES = 27  # beyond this, compiling the search would take minutes
# A failure counts only above this share of the terms that were added up, which is far above their rounding.
_CLEAR = 1e-8
_SCALES = (1.0, 0.3, 3.0, 0.1, 10.0, 0.02, 60.0)
_FLUSHED = 1e-130  # compiled kernels take smaller values to 0


def _grams(kernel: Covariance, bound: Covariance, sets: Any) -> tuple[Array, Array]:
    def one(x: Array) -> tuple[Array, Array]:
        return kernel.tile(x, x) + jnp.diag(kernel.nugget(x)), bound.diagonal(x) + bound.nugget(x)

    return jax.vmap(one)(sets)


_compiled_grams = compiled(_grams)


def _without_cancellation(syntax: Any) -> Any:
    """A kernel whose diagonal has the size of what the real one adds up, which scales its rounding."""
    match syntax:
        case n.Scale(inner, factor):
            return n.Scale(_without_cancellation(inner), n.Call("abs", (factor,)))
        case n.Series(inner, formula):
            size = n.Series(inner, _absolute(formula))
            return n.Sum((size, _without_cancellation(inner))) if _has_terms(inner) else size
        case n.Harmonic(inner):
            return _without_cancellation(inner)
        case n.Normalize(inner):
            return n.Product((_without_cancellation(inner), n.Power(inner, -1)))
        case n.Node():
            return n.map_children(syntax, _without_cancellation)
    return syntax


def _has_terms(node: n.Node) -> bool:
    return any(isinstance(part, n.Sum | n.Harmonic) for part in n.walk(node))


def _absolute(formula: n.Expr) -> n.Expr:
    match formula:
        case n.Call("+" | "-" | "*" as name, operands):
            return n.Call("*" if name == "*" else "+", tuple(map(_absolute, operands)))
        case n.Call("log" | "cos" | "arccos"):
            # These are small where their argument, and so its rounding, is not.
            return n.Call("+", (n.Call("abs", (formula,)), n.Number(1.0)))
        case n.Call("neg", (operand,)):
            return _absolute(operand)
    return n.Call("abs", (formula,))


def grams(tree: n.Node, parameters: Parameters, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Gram matrices of (sets, points, columns), and for each point the size of what was added up."""
    table = values(parameters)
    with float64():
        kernel, bound = Covariance.of(tree, table), Covariance.of(_without_cancellation(tree), table)
        matrices, sizes = _compiled_grams(kernel, bound, sets.transpose(0, 2, 1))
    return np.asarray(matrices), np.abs(np.asarray(sizes)) * max(1, 100 * _root_error(tree) / _CLEAR)


def _root_error(node: n.Node, power: float = 1.0) -> float:
    """How far roots can magnify a value that should be tiny, but is flushed or is left over from rounding."""
    if isinstance(node, n.Power) and node.exponent > 0:
        power *= min(node.exponent, 1)
    cancels = isinstance(node, n.Harmonic | n.Diff) or (
        isinstance(node, n.Scale) and node.factor == n.Number(-1)
    )
    own = (1e-16 if cancels else _FLUSHED) ** power if power < 1 else 0.0
    return max([own, *(_root_error(child, power) for child in n.children(node) if isinstance(child, n.Node))])


def _copies(node: n.Node) -> int:
    """How many times over the compiled code holds its innermost kernel."""
    inside = max((_copies(child) for child in n.children(node) if isinstance(child, n.Node)), default=1)
    return inside * (3 if isinstance(node, n.Normalize | n.Diff) else 1)


def _can_evaluate(tree: n.Node) -> bool:
    if _copies(tree) > _MAX_COPIES:
        return False
    # A part of a split has no values until the data have set the axes of its `pca`.
    parts = (node for node in n.walk(tree) if isinstance(node, n.Harmonic) and node.part is not None)
    return not any(is_unbound(cyclic) for part in parts for cyclic in part.maps)


def _own_scales(tree: n.Node, parameters: Parameters) -> list[float]:
    """The sizes of the numbers in the kernel, among which are its lengthscales and periods."""
    sizes = set()
    for part in n.walk(tree):
        if isinstance(part, n.Param | n.Number):
            numbers = np.abs(parameters[part.key].value if isinstance(part, n.Param) else part.value).ravel()
            sizes |= {round(float(np.log10(v)) * 2) / 2 for v in numbers[:8] if 1e-30 < v < 1e30}
    exponents = sorted(size for size in sizes if abs(size) > 1)
    return [10**e for e in exponents[:: 1 + len(exponents) // 6]]


def _point_sets(layout: Layout, parameters: Parameters) -> np.ndarray:
    """Clouds and lattices at several scales, about the origin and beside it, in round numbers."""
    random, shape = np.random.default_rng(0), (SET_SIZE, layout.width)
    scales = [*_SCALES, *(s * factor for s in _own_scales(layout.tree, parameters) for factor in (1, 0.2))]
    sets = []
    for index in range(_SETS):
        kind, scale = index // len(scales) % 5, scales[index % len(scales)]
        cloud = random.normal(size=shape)
        if kind == 1:
            cloud = np.abs(cloud)
        elif kind == 2:
            cloud = np.arange(1, SET_SIZE + 1)[:, None] * random.uniform(0.05, 0.6, layout.width)
        elif kind == 3:
            cloud = random.integers(0, 4, shape).astype(float) + (random.random(shape) < 0.3) * cloud
        elif kind == 4:
            cloud = 0.3 * cloud + random.normal(size=layout.width) * 2
        digits = 2 - int(np.floor(np.log10(scale)))
        sets.append(np.round(cloud * scale, digits))
    return np.array(sets)


def _usable(layout: Layout, parameters: Parameters, sets: np.ndarray) -> np.ndarray:
    return admitted(layout.tree, parameters, sets.reshape(-1, layout.width)).reshape(sets.shape[:2])


def _finite_part(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Drop points until no entry between the others is NaN or infinite."""
    while (bad := ~(np.abs(matrix[np.ix_(kept, kept)]) < 1e150)).any():
        kept = np.delete(kept, np.argmax(bad.sum(axis=0) + SET_SIZE * bad.diagonal()))
    return kept


def _lowest(matrix: np.ndarray, sizes: np.ndarray, kept: np.ndarray) -> tuple[float, float]:
    """The lowest eigenvalue on the points kept: relative to the size of the entries, and as it is."""
    if not len(kept):
        return 0.0, 0.0
    block = matrix[np.ix_(kept, kept)]
    eigenvalue = float(np.linalg.eigvalsh(block)[0])
    return eigenvalue / max(sizes[kept].max(), np.abs(block).max(), 1e-100), eigenvalue


def indefinite(
    layout: Layout, sets: np.ndarray, matrices: np.ndarray, sizes: np.ndarray, usable: np.ndarray
) -> Witness | None:
    """The clearest failure among these Gram matrices, on as few of its points as keep it clear."""
    usable = usable & np.isfinite(sizes)
    subsets = [
        _finite_part(matrix, np.flatnonzero(mask)) for matrix, mask in zip(matrices, usable, strict=True)
    ]
    scores = np.array([_lowest(*each)[0] for each in zip(matrices, sizes, subsets, strict=True)])
    if scores.min() > -_CLEAR:
        return None
    # The sets come in order of plainness, so the first that is nearly as clear as any is the one to show.
    best = int(np.argmax(scores <= min(scores.min() / 10, -_CLEAR)))
    matrix, size, kept = matrices[best], sizes[best], subsets[best]
    enough = min(max(scores[best] / 20, -1e-3), -_CLEAR)
    while len(kept) > 1:
        score, index = min((_lowest(matrix, size, np.delete(kept, i))[0], i) for i in range(len(kept)))
        if score > enough:
            break
        kept = np.delete(kept, index)
    points = sets[best, kept]
    return Witness(points[np.lexsort(points.T[::-1])], _lowest(matrix, size, kept)[1], columns=layout.names)


def _layouts(node: n.Node, parameters: Parameters, width: int | None) -> Iterator[Layout]:
    """The fewest columns that the kernel can take, and then three, where some kernels first fail."""
    if first := narrowest(node, parameters, width):
        yield first
        if width is None and not any(first.names):
            wider = (lay_out(node, parameters, w) for w in range(3, first.width, -1))
            if second := next(filter(None, wider), None):
                yield second


def refute_psd(node: n.Node, parameters: Parameters, width: int | None = None) -> Witness | None:
    """Points whose Gram matrix has a negative eigenvalue, if any are found."""
    if not _can_evaluate(node):
        return None
    for layout in _layouts(node, parameters, width):
        sets = _point_sets(layout, parameters)
        matrices, sizes = grams(layout.tree, parameters, sets)
        if witness := indefinite(layout, sets, matrices, sizes, _usable(layout, parameters, sets)):
            return witness
    return None


def refute_condition(layout: Layout, condition: Condition, parameters: Parameters) -> Witness | None:
    """A pair of points at which k(left x, right x') differs from k(x, x'), if one is found."""
    if not _can_evaluate(layout.tree) or any(map(is_unbound, condition.maps)):
        return None
    pairs = _point_sets(layout, parameters).reshape(-1, 2, layout.width)
    images = np.stack([condition.left(pairs[:, 0]), condition.right(pairs[:, 1])], axis=1)
    sets = np.concatenate([pairs, images], axis=1)
    matrices, sizes = grams(layout.tree, parameters, sets)
    before, after = matrices[:, 0, 1], matrices[:, 2, 3]
    with np.errstate(all="ignore"):
        change = np.abs(before - after) / np.maximum(sizes.max(axis=1), 1e-100)
    change = np.where(_usable(layout, parameters, sets).all(axis=1) & np.isfinite(change), change, 0)
    if change.max() < 100 * _CLEAR:
        return None
    best = int(np.argmax(change >= max(change.max() / 10, 100 * _CLEAR)))
    return Witness(pairs[best], None, images[best], (float(before[best]), float(after[best])), layout.names)
