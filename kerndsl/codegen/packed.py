"""Parameters that lie in one vector, and are cut out of it only when they are asked for."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

Shape = tuple[int, ...]


@functools.lru_cache(maxsize=256)
def _places(shapes: tuple[Shape, ...]) -> dict[str, tuple[int, Shape]]:
    starts = itertools.accumulate(map(math.prod, shapes), initial=0)
    return {str(index): place for index, place in enumerate(zip(starts, shapes, strict=False))}


class Packed(Mapping[str, Array]):
    """The parameters "0", "1", ... of these shapes, one after another in `vector`."""

    def __init__(self, vector: Array, shapes: tuple[Shape, ...]) -> None:
        self.vector, self.places = vector, _places(shapes)

    def __getitem__(self, key: str) -> Array:
        start, shape = self.places[key]
        return self.vector[start : start + math.prod(shape)].reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


def shape_of(values: Mapping[str, Any], key: str) -> Shape:
    return values.places[key][1] if isinstance(values, Packed) else jnp.shape(values[key])


def stacked(values: Mapping[str, Any], keys: Sequence[str]) -> Array:
    """Parameters of one shape along a new first axis: by one gather, however many there are."""
    if not isinstance(values, Packed):
        return jnp.stack([values[key] for key in keys])
    shape = shape_of(values, keys[0])
    starts = np.array([values.places[key][0] for key in keys])
    return values.vector[starts[:, None] + np.arange(math.prod(shape))].reshape(len(keys), *shape)
