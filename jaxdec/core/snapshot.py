"""A user's JAX function, fixed as it is when a class is built."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from jaxdec.core.devices import double_precision

_DECIMALS = 8
# These round nothing, so a float32 table may be looked up.
_MOVES = ("gather", "dynamic_slice", "slice", "squeeze", "reshape", "broadcast_in_dim", "select_n")


class Snapshot:
    """JAX would keep a function's first trace, whatever becomes of the globals that it reads.

    This traces it anew, and is equal to another only if both compute the same.

    Attributes:
        outputs: At the examples, rounded. They stand for the function in an experiment's digest.
    """

    @double_precision()
    def __init__(self, name: str, function: Callable[..., Any], *examples: Any) -> None:
        """Each of `examples` holds several values of one argument, along its arrays' first axis."""
        self._function, first = function, jax.tree.map(lambda leaf: leaf[0], examples)
        try:
            traced = jax.jit(lambda *given: _widened(function(*given))).trace(*first)
        except (TypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"{name} cannot be traced by JAX: {str(error).splitlines()[0]:.150} Write it with "
                "jax.numpy, and with jnp.where in place of if, and have it return one array."
            ) from error
        self._program = traced.jaxpr
        if _narrows(self._program.jaxpr):
            raise ValueError(
                f"{name} computes with less than float64 precision, whose rounding no bracket "
                "allows for. Remove its casts, and make the arrays that it reads NumPy float64."
            )
        self._digest = hashlib.sha256(traced.lower().as_text().encode()).digest()
        found = np.nan_to_num(jax.jit(jax.vmap(self))(*examples))
        # Adding zero drops the sign of a zero.
        self.outputs = found.round(_DECIMALS) + 0 if found.dtype.kind == "f" else found

    def __call__(self, *arguments: Any) -> Any:
        pairs = list(zip(jax.tree.leaves(arguments), self._program.in_avals, strict=True))
        if not jax.enable_x64.value or any(_is_narrow(jnp.result_type(own)) for own, _ in pairs):
            return jnp.asarray(self._function(*arguments))  # the pure layer, in float32
        given = (jnp.asarray(own, wanted.dtype) for own, wanted in pairs)
        return jax.extend.core.jaxpr_as_fun(self._program)(*given)[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


def spaced_rows(tree: Any, count: int = 256) -> Any:
    """Examples from all over arrays that share their first axis."""
    return jax.tree.map(lambda leaf: leaf[np.linspace(0, len(leaf) - 1, count).astype(int)], tree)


def _widened(result: Any) -> jax.Array:
    array = jnp.asarray(result)
    return array.astype(float) if _is_narrow(array.dtype) else array


def _is_narrow(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8


def _narrows(jaxpr: Any) -> bool:
    """Whether anything that depends on the arguments is a narrow float. Constants may be."""
    varying = set(map(id, jaxpr.invars))
    for step in jaxpr.eqns:
        if varying.intersection(map(id, step.invars)):
            varying.update(map(id, step.outvars))
            inner = list(jax.extend.core.jaxprs_in_params(step.params))
            rounds = not inner and step.primitive.name not in _MOVES
            if any(map(_narrows, inner)) or (
                rounds and any(_is_narrow(own.aval.dtype) for own in step.outvars)
            ):
                return True
    return False
