"""A state's arrays by name, so that the order of its fields is no part of what is stored."""

from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdec.core.struct import Struct
from jaxdec.core.types import Tensor
from jaxdec.learners.beliefs.finite import WeightsState
from jaxdec.learners.dec_games import AnytimeMemory
from jaxdec.storage import names

Children = dict[str, PyTree]
Leaf = Tensor | jax.ShapeDtypeStruct


def named_leaves(
    tree: object, arrange: Callable[[object, Children], Children] = lambda _, children: children
) -> dict[str, Leaf]:
    """By paths such as ".belief.weights", in JAX's order unless `arrange` sorts the children."""

    def visit(path: str, node: PyTree) -> Iterator[tuple[str, Leaf]]:
        if jax.tree_util.all_leaves([node]):
            yield path, node
            return
        for step, child in arrange(node, _children(node)).items():
            yield from visit(path + step, child)

    return dict(visit("", tree))


def layout(leaves: Mapping[str, Leaf], *, skipped_axes: int = 0) -> dict[str, str]:
    """Each leaf's type and shape, as text."""
    return {
        name: f"{np.dtype(leaf.dtype)}{list(leaf.shape[skipped_axes:])}"
        for name, leaf in leaves.items()
    }


def difference(stored: Mapping[str, str], wanted: Mapping[str, str]) -> str | None:
    """How two layouts differ, if they do."""
    for name in (*wanted, *stored):
        if stored.get(name) != wanted.get(name):
            return (
                f"state{name} is {stored.get(name, 'absent')} there, and "
                f"{wanted.get(name, 'absent')} here"
            )
    return None


def _children(node: object) -> Children:
    if isinstance(node, WeightsState) and node.key is None:
        return _built_in_state(node)
    keyed, _ = jax.tree.flatten_with_path(node, is_leaf=lambda other: other is not node)
    keys = [path[0] for path, _ in keyed]
    if isinstance(node, Struct):
        # Flattening the fields' names tells which of them are children, and in what order.
        spelled = node.replace(**{name: name for name in names.field_defaults(node)})
        keys = list(map(jax.tree_util.GetAttrKey, jax.tree.leaves(spelled)))
    steps = (
        f".{names.field_name(type(node), key.name)}"
        if isinstance(key, jax.tree_util.GetAttrKey)
        else str(key)
        for key in keys
    )
    return dict(zip(steps, (child for _, child in keyed), strict=True))


def _built_in_state(state: WeightsState) -> Children:
    """On a finite class, a built-in rule's state is stored as one flat record of what it uses."""
    if isinstance(state.memory, AnytimeMemory):
        return {".belief": state.belief} | _children(state.memory)
    if state.round is None and state.memory is None:
        return {"": state.belief}
    parts = {".belief": state.belief, ".round": state.round, ".warm_start": state.memory}
    return {step: part for step, part in parts.items() if part is not None}
