"""A user's JAX function, fixed as it is when a class is built."""

import copy
import hashlib
import secrets
from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxdec.core.keys import without_keys
from jaxdec.core.resources import double_precision
from jaxdec.core.user_code import Frozen, revision, revision_of

_DECIMALS = 8  # outputs are rounded, so that their last bits do not change a digest
_SINGLE = {"float64": "float32", "int64": "int32"}
# These operations only move numbers and round none, so a float32 table may be looked up.
_MOVES = ("gather", "dynamic_slice", "slice", "squeeze", "reshape", "broadcast_in_dim", "select_n")


class Snapshot(Frozen):
    """A user's function, traced anew and holding copies of the arrays that it read.

    JAX alone would keep the function's first trace, and with it arrays that the user may edit
    later. Two snapshots are equal only if they compute the same.

    Attributes:
        outputs: The rounded results at the examples. They stand for the function in an
            experiment's digest.
    """

    @double_precision()
    def __init__(self, name: str, function: Callable[..., ArrayLike], *examples: PyTree) -> None:
        """Each of `examples` holds several values of one argument, along its arrays' first axis."""
        first = jax.tree.map(lambda leaf: leaf[0], examples)
        self._function, self._revision = function, revision_of(function)
        try:
            # A jitted function or a loop's body inside it has cached traces of its own.
            with revision(self._revision):
                traced = jax.jit(lambda *given: _widened(function(*given))).trace(*first)
        except (TypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"{name} cannot be traced by JAX: {str(error).splitlines()[0]:.150} Write it with "
                "jax.numpy, and with jnp.where in place of if, and have it return one array."
            ) from error
        contents = [traced.lower().as_text().encode()]
        self._program = _with_copied_constants(traced.jaxpr, contents)
        if _narrows(self._program.jaxpr):
            raise ValueError(
                f"{name} computes with less than float64 precision, whose rounding no bracket "
                "allows for. Remove its casts, and make the arrays that it reads NumPy float64."
            )
        self._digest = hashlib.sha256(b"".join(contents)).digest()
        found = np.nan_to_num(jax.jit(jax.vmap(self))(*examples))
        # Adding zero drops the sign of a zero.
        with np.errstate(over="ignore"):
            self.outputs = found.round(_DECIMALS) + 0 if found.dtype.kind == "f" else found

    def __call__(self, *arguments: PyTree) -> jax.Array:
        leaves = jax.tree.leaves(arguments)
        is_single = not jax.enable_x64.value or any(_is_narrow(jnp.result_type(x)) for x in leaves)
        # The pure layer may work in float32. The copy, in float64, then serves only if it must.
        if is_single and revision_of(self._function) == self._revision:
            with revision(self._revision):
                return jnp.asarray(self._function(*arguments))
        with jax.enable_x64(True):
            pairs = zip(leaves, self._program.in_avals, strict=True)
            given = (jnp.asarray(leaf, wanted.dtype) for leaf, wanted in pairs)
            result = jax.extend.core.jaxpr_as_fun(self._program)(*given)[0]
            narrow = _SINGLE.get(result.dtype.name, result.dtype)
            return result.astype(narrow) if is_single else result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


def spaced_rows(tree: PyTree, count: int = 256) -> PyTree:
    """Returns `count` evenly spaced rows of arrays that share their first axis."""
    return jax.tree.map(lambda leaf: leaf[np.linspace(0, len(leaf) - 1, count).astype(int)], tree)


def _with_copied_constants(part: Any, contents: list[bytes]) -> Any:
    """Returns part of a program with every constant copied, and adds their digests to `contents`.

    A lowered program's text leaves out large constants, so it cannot tell two programs apart.
    """

    def copied(constant: object) -> object:
        is_jax = isinstance(constant, jax.Array)
        plain = np.asarray(jax.tree.leaves(without_keys(constant))[0] if is_jax else constant)
        contents.append(hashlib.sha256(plain.tobytes()).digest())
        return copy.deepcopy(constant)

    def rebuilt(step: JaxprEqn) -> JaxprEqn:
        if "callback" in step.params:
            contents.append(secrets.token_bytes())  # nothing says what Python will compute
        params = {
            name: _with_copied_constants(inner, contents) for name, inner in step.params.items()
        }
        return step.replace(invars=_with_copied_constants(step.invars, contents), params=params)

    if type(part) in (list, tuple):
        return type(part)(_with_copied_constants(inner, contents) for inner in part)
    if isinstance(part, Literal):
        return Literal(copied(part.val), part.aval)
    if not isinstance(part, Jaxpr | ClosedJaxpr):
        return part
    whole: Any = part
    is_closed = isinstance(whole, ClosedJaxpr)
    body = whole.jaxpr if is_closed else whole
    outputs = _with_copied_constants(body.outvars, contents)
    body = body.replace(eqns=list(map(rebuilt, body.eqns)), outvars=outputs)
    return ClosedJaxpr(body, list(map(copied, whole.consts))) if is_closed else body


def _widened(result: ArrayLike) -> jax.Array:
    array = jnp.asarray(result)
    return array.astype(float) if _is_narrow(array.dtype) else array


def _is_narrow(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8


def _narrows(jaxpr: Any) -> bool:
    """Returns whether any value that depends on the arguments is a float of under 64 bits."""
    varying = set(map(id, jaxpr.invars))
    for step in jaxpr.eqns:
        if varying.intersection(map(id, step.invars)):
            varying.update(map(id, step.outvars))
            inner = list(jax.extend.core.jaxprs_in_params(step.params))
            rounds = not inner and step.primitive.name not in _MOVES
            if any(map(_narrows, inner)) or (
                rounds and any(_is_narrow(output.aval.dtype) for output in step.outvars)
            ):
                return True
    return False
