"""Checking the shapes that users' methods and functions return.

The checks read shapes alone. Inside `jit` they run once, while JAX traces, and add nothing to the
compiled program.
"""

from collections.abc import Sequence
from types import EllipsisType

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxdec.core.struct import Tree


def method_name(owner: object, method: str) -> str:
    """Returns a method's name as its author knows it, such as "TwoFlips.sample"."""
    return f"{type(owner).__name__}.{method}"


def checked_shape(
    source: str,
    returned: Tree,
    expected: Sequence[int | EllipsisType | None],
    meaning: str,
    *,
    part: str = "",
) -> Tree:
    """Returns `returned`, if it is an array or a number of the expected shape.

    Args:
        source: The method or function that returned it, as in "TwoFlips.log_likelihood".
        returned: What came back.
        expected: The length of each axis. None allows any length, and a last `...` any more axes.
        meaning: What the array must hold, as in "one log-likelihood for each model".
        part: Which part of a larger result this is, as in "p".

    Raises:
        ValueError: Naming `source`, what came back and what was expected.
    """
    if _is_array(returned) and _has_shape(_shape(returned), expected):
        return returned
    found = f"{described(returned)} for {part}" if part else described(returned)
    wanted = str(tuple(expected)).replace("None", "any").replace("Ellipsis", "...")
    raise ValueError(f"{source} returned {found}, but must return {meaning}, with shape {wanted}.")


def checked_pair(source: str, returned: Tree, meaning: str) -> Tree:
    """Returns `returned`, if it is two things. `meaning` names them, as in "(decision, state)"."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError(f"{source} returned {described(returned)}, but must return {meaning}.")
    return returned


def checked_state(source: str, returned: Tree, given: object, *, exact: bool = False) -> Tree:
    """Returns the state `returned`, if it can take the place of the state `given` in a loop.

    The two must have one structure. Unless `exact`, an array may also be one that broadcasts to
    the given shape and is promoted to the given dtype, such as a plain zero.
    """
    rule = "A state must keep its structure, shapes and dtypes from one round to the next."
    structure: object = jax.tree.structure(given)
    if jax.tree.structure(returned) != structure:
        raise ValueError(
            f"{source} returned a state of structure {_structure(returned)}, but the round began "
            f"with {_structure(given)}. {rule}"
        )
    before = jax.tree.leaves(given)
    for (path, new), old in zip(jax.tree.leaves_with_path(returned), before, strict=True):
        if _layout(new) != _layout(old) and (exact or not _widens_to(new, old)):
            raise ValueError(
                f"{source} returned state{jax.tree_util.keystr(path)} as {_layout(new)}, but the "
                f"round began with {_layout(old)}. {rule}"
            )
    return returned


def described(value: object) -> str:
    """Returns a few words on a value that may be traced, such as "shape (2, 3)" or "None"."""
    if _is_array(value):
        return f"shape {_shape(value)}"
    if type(value) in (tuple, list) and isinstance(value, Sequence):
        return f"a {type(value).__name__} of length {len(value)}"
    return "None" if value is None else f"an object of type {type(value).__name__}"


def _is_array(value: object) -> bool:
    return isinstance(value, int | float) or (hasattr(value, "shape") and hasattr(value, "dtype"))


def _shape(value: object) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _has_shape(shape: tuple[int, ...], expected: Sequence[int | EllipsisType | None]) -> bool:
    if expected and expected[-1] is ...:
        shape, expected = shape[: len(expected) - 1], expected[:-1]
    pairs = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(wanted in (size, None) for size, wanted in pairs)


def _structure(tree: object) -> str:
    return f"{jax.tree.structure(tree)!s:.300}".removeprefix("PyTreeDef")


def _layout(array: ArrayLike) -> str:
    return f"{jnp.result_type(array)} of shape {_shape(array)}"


def _widens_to(new: ArrayLike, old: ArrayLike) -> bool:
    try:
        broadcasts = jnp.broadcast_shapes(_shape(new), _shape(old)) == _shape(old)
        return broadcasts and jnp.result_type(new, old) == jnp.result_type(old)
    except (TypeError, ValueError):  # a key cannot be promoted
        return False
