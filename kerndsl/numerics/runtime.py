"""Running JAX in float64 without touching the caller's settings."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, dataclass_transform

import jax
from jax.extend.core import find_top_trace

T = TypeVar("T")

# XLA keeps to 256-bit vectors unless told otherwise; kernel tiles run twice as fast on AVX-512.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


@contextmanager
def float64() -> Iterator[None]:
    """A scope, or a decorator, in which JAX computes in float64 with its default broadcasting rules."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def compiled(function: Callable[..., T], *static_names: str) -> Callable[..., T]:
    """`jax.jit` with the compiler options that suit kernels. NumPy arrays may stand for JAX ones.

    JAX accepts options only on an outermost jit, so under any transformation this is a plain one.
    """
    nested = jax.jit(function, static_argnames=static_names)
    outermost = jax.jit(function, static_argnames=static_names, compiler_options=_CPU_OPTIONS)
    with jax.ensure_compile_time_eval():
        untraced = find_top_trace(())

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        traced = type(find_top_trace(())) is not type(untraced)
        return (nested if traced else outermost)(*args, **kwargs)

    return call


def static(**options: Any) -> Any:
    """A field of a `pytree` that belongs to its structure, and so keys compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that passes through JAX's transformations."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
