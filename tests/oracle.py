"""Dense Gram matrices in NumPy, written from the formulas, with nothing of kerndsl but its tree.

Trees have positions for columns, `values` holds the parameters by key, and points are (rows, columns).
"""

import itertools
import math

import numpy as np
import scipy.special

from kerndsl.language import nodes as n

FUNCTIONS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    "list": lambda *items: np.array(items, dtype=float),
    "sec": lambda z: 1 / np.cos(z),
    "sigmoid": scipy.special.expit,
    "softplus": lambda z: np.logaddexp(0, z),
    "erf": scipy.special.erf,
    "i0": scipy.special.i0,
    "i1": scipy.special.i1,
}

# The central difference of order 8. With this step, `diff` of a smooth kernel with lengthscales near 1 is
# good to about 1e-10. A Matérn kernel is far less smooth near equal points, so there it is accurate only
# directly under `diff`, where the derivative is analytic.
STEP = 1e-2
STENCIL = {s * j: s * w for j, w in enumerate((4 / 5, -1 / 5, 4 / 105, -1 / 280), 1) for s in (1, -1)}


def gram(tree, values, X, Y=None):
    """k(X, Y), or k(X), the one case where White counts."""
    X = np.asarray(X, dtype=float)
    if Y is None:
        return pairs(tree, values, X[:, None], X[None], np.eye(len(X)))
    return pairs(tree, values, X[:, None], np.asarray(Y, dtype=float)[None], 0.0)


def formula(expr, values, x=None):
    """A formula of the parameters and of `x`: points with their columns last, or what a Hole stands for."""
    match expr:
        case n.Number(value):
            return float(value)
        case n.Param(key):
            return np.asarray(values[key], dtype=float)
        case n.Hole():
            return x
        case n.Input(column):
            return x[..., column or 0]
        case n.RowFunction():
            return new_columns(expr, values, x)[..., 0]
        case n.Call(name, operands):
            function = FUNCTIONS.get(name) or getattr(np, name)
            return function(*(formula(operand, values, x) for operand in operands))
    raise TypeError(expr)


def new_columns(expr, values, x):
    if isinstance(expr, n.RowFunction):
        import jax

        with jax.enable_x64(True):
            return np.apply_along_axis(lambda row: np.asarray(expr.function(row), dtype=float).ravel(), -1, x)
    return np.broadcast_to(formula(expr, values, x), x.shape[:-1])[..., None]


def pairs(node, values, x, y, same):
    """k(x, y) for points whose leading axes broadcast. `same` is 1 where the two are one row."""

    def inner(a=x, b=y, same=same):
        return pairs(node.inner, values, a, b, same)

    def through(change):
        return inner(change(x), change(y))

    match node:
        case n.Base(entry):
            shape = np.broadcast_shapes(x.shape[:-1], y.shape[:-1])
            value = same if entry.name == "White" else BASES[entry.name](x, y, **arguments(node, values))
            return np.broadcast_to(value, shape).astype(float)
        case n.Sum(terms):
            return sum(pairs(term, values, x, y, same) for term in terms)
        case n.Product(factors):
            return math.prod(pairs(factor, values, x, y, same) for factor in factors)
        case n.Rescaling(h):
            return new_columns(h, values, x)[..., 0] * new_columns(h, values, y)[..., 0]
        case n.Scale(_, factor):
            return formula(factor, values) * inner()
        case n.Power(_, exponent):
            return inner() ** float(exponent)
        case n.Series(_, f):
            return formula(f, values, inner())
        case n.Columns(_, selection):
            return through(lambda p: p[..., list(selection)])
        case n.Warp(_, formulas):
            return through(lambda p: np.concatenate([new_columns(f, values, p) for f in formulas], axis=-1))
        case n.Sphere():
            return through(on_sphere)
        case n.Normalize():
            scale = np.sqrt(inner(x, x, 1.0)) * np.sqrt(inner(y, y, 1.0))
            return np.where(scale > 0, inner() / np.where(scale > 0, scale, 1), 0)
        case n.Diff(n.Base(entry) as base, column) if entry.name in RADIAL_SLOPES:
            return radial_derivative(entry.name, x, y, column, **arguments(base, values))
        case n.Diff(_, column):
            step = STEP * np.eye(x.shape[-1])[column]
            terms = itertools.product(STENCIL.items(), repeat=2)
            return sum(u * v * inner(x + i * step, y + j * step, 0.0) for (i, u), (j, v) in terms) / STEP**2
        case n.Harmonic(_, maps, part) if part is not None:
            group = [g for cyclic in maps for g in generators(cyclic, values, x.shape[-1])]
            orbit = [(1.0, y)]
            for (order, move), t in zip(group, part, strict=True):
                weight = (1 if t == 0 or 2 * t == order else 2) / order
                orbit = [
                    (w * weight * math.cos(2 * math.pi * t * s / order), image)
                    for w, start in orbit
                    for s, image in enumerate(cycle(move, start, order))
                ]
            return sum(w * inner(x, image, 0.0) for w, image in orbit)
        case n.Harmonic() | n.Pin() | n.Named() | n.AssumePSD():
            return inner()
    raise TypeError(node)


def cycle(move, points, order):
    for _ in range(order):
        yield points
        points = move(points)


def arguments(base, values):
    return {a.name: formula(f, values) for a, f in zip(base.entry.arguments, base.arguments, strict=True)}


def on_sphere(p):
    lon, lat = np.radians(p[..., 0]), np.radians(p[..., 1])
    return np.stack([np.cos(lon) * np.cos(lat), np.sin(lon) * np.cos(lat), np.sin(lat)], axis=-1)


def generators(cyclic, values, width):
    """The map as (order, function of points); `pca` gives one for each reflection."""
    eye = np.eye(width)
    match cyclic:
        case n.Reflect(columns):
            signs = [-1 if not columns or i in columns else 1 for i in range(width)]
            return [(2, lambda p: p * signs)]
        case n.Rotate(order, (i, j)):

            def rotate(p):
                z, image = (p[..., i] + 1j * p[..., j]) * np.exp(2j * np.pi / order), p.copy()
                image[..., i], image[..., j] = z.real, z.imag
                return image

            return [(order, rotate)]
        case n.Shift(order, period, column):
            return [(order, lambda p: p + eye[column] * formula(period, values) / order)]
        case n.Permute(columns):
            index = [*columns, *range(len(columns), width)]
            powers = (np.linalg.matrix_power(eye[index], t) for t in itertools.count(1))
            order = next(t for t, power in enumerate(powers, 1) if (power == eye).all())
            return [(order, lambda p: p[..., index])]
        case n.Pca(count, axes, center):
            axes, center = formula(axes, values), formula(center, values)
            groups = [axes[j::count] for j in range(count)]
            return [(2, lambda p, rows=rows: p - 2 * ((p - center) @ rows.T) @ rows) for rows in groups]
    raise TypeError(cyclic)


def distance(x, y, lengthscale):
    return np.sqrt((((x - y) / lengthscale) ** 2).sum(axis=-1))


def matern(x, y, lengthscale, nu):
    z = math.sqrt(2 * nu) * distance(x, y, lengthscale)
    safe = np.where(z > 1e-30, z, 1)
    logarithm = (1 - nu) * math.log(2) - math.lgamma(nu) + nu * np.log(safe) - safe
    return np.where(z > 1e-30, np.exp(logarithm) * scipy.special.kve(nu, safe), 1)


def hermite(x, y, sigma, degree):
    def feature(p, j):
        z = p[..., 0] / sigma
        return np.exp(-z * z / 2) * scipy.special.eval_hermite(j, z) / math.sqrt(2**j * math.factorial(j))

    return sum(feature(x, j) * feature(y, j) for j in range(int(degree) + 1))


def radial(profile):
    return lambda x, y, lengthscale, **shape: profile(distance(x, y, lengthscale), **shape)


def dot(x, y, center):
    return ((x - center) * (y - center)).sum(axis=-1)


R3, R5 = math.sqrt(3), math.sqrt(5)
BASES = {
    "RBF": radial(lambda r: np.exp(-r * r / 2)),
    "Matern12": radial(lambda r: np.exp(-r)),
    "Matern32": radial(lambda r: (1 + R3 * r) * np.exp(-R3 * r)),
    "Matern52": radial(lambda r: (1 + R5 * r + 5 * r * r / 3) * np.exp(-R5 * r)),
    "Matern": matern,
    "RationalQuadratic": radial(lambda r, alpha: np.exp(-alpha * np.log1p(r * r / (2 * alpha)))),
    "Periodic": lambda x, y, lengthscale, period: np.exp(
        -2 * ((np.sin(np.pi * (x - y) / period) / lengthscale) ** 2).sum(axis=-1)
    ),
    "Cosine": lambda x, y, period: np.cos(2 * np.pi * ((x - y) / period).sum(axis=-1)),
    "Linear": dot,
    "Polynomial": lambda x, y, degree, offset, center: (dot(x, y, center) + offset) ** int(degree),
    "Constant": lambda x, y, value: value,
    "Hermite": hermite,
    "Categorical": lambda x, y: (x == y).all(axis=-1),
}

# For a profile f(r): g = -f'(r) / r, and -g'(r) / r.
RADIAL_SLOPES = {
    "RBF": lambda r: (np.exp(-r * r / 2), np.exp(-r * r / 2)),
    "Matern32": lambda r: (3 * np.exp(-R3 * r), 3 * R3 * np.exp(-R3 * r) / np.where(r > 0, r, 1)),
    "Matern52": lambda r: (5 / 3 * (1 + R5 * r) * np.exp(-R5 * r), 25 / 3 * np.exp(-R5 * r)),
}


def radial_derivative(name, x, y, column, lengthscale):
    scale = np.broadcast_to(lengthscale, x.shape[-1])[column]
    first, second = RADIAL_SLOPES[name](distance(x, y, lengthscale))
    return (first - second * ((x - y)[..., column] / scale) ** 2) / scale**2
