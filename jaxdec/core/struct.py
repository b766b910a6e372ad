"""Frozen records that are also JAX pytrees."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Int, PyTree

Tree = TypeVar("Tree")

STATIC = {"static": True}
"""Marks a field as a setting, which JAX does not trace.

Write `dataclasses.field(metadata=jd.pure.STATIC)` in a subclass of a model class, learner, goal or
game. The value must be hashable, and stays a plain Python value inside `jit`, so it may decide
shapes and branches. Each new value compiles a new program.
"""

SHARED = {"shared": True}
"""Marks a field as one array that all models, or all settings in a batch, have in common.

Write `dataclasses.field(metadata=jd.pure.SHARED)`. An unmarked array of a model class has the model
axis first, and is sliced along with the class. An unmarked array of a learner is a batch of
settings. A shared array is passed whole, and JAX still traces and differentiates it.
"""

LABEL = {"label": True}
"""Marks a field as text for people. It becomes None inside JAX transformations."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Struct:
    """Base class that makes each subclass a frozen dataclass and a pytree.

    JAX rebuilds a record without calling `__init__`, so `__post_init__` can validate.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        static, labels = _fields_marked(cls, "static"), _fields_marked(cls, "label")
        arrays = [field.name for field in _fields(cls) if field.name not in static + labels]

        def flatten(record: Struct) -> tuple[list[object], tuple[object, ...]]:
            values = vars(record)
            return [values[name] for name in arrays], tuple(values[name] for name in static)

        def unflatten(settings: tuple[object, ...], children: Iterable[object]) -> Struct:
            record = object.__new__(cls)
            vars(record).update(dict.fromkeys(labels))
            vars(record).update(zip(static, settings, strict=True))
            vars(record).update(zip(arrays, children, strict=True))
            return record

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def replace(self, **changes: object) -> Self:
        """Returns a copy with some fields changed. The new values are not validated.

        Args:
            **changes: The new value of each field, by name.

        Returns:
            A record of the same class, which shares its other fields with this one.

        Raises:
            ValueError: If the record has no field of a given name.
        """
        if unknown := changes.keys() - vars(self).keys():
            raise ValueError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        record = object.__new__(type(self))
        vars(record).update(vars(self), **changes)
        return record

    def _store(self, **fields: object) -> None:
        """Keeps the validated form of some fields. Only `__post_init__` may call it."""
        vars(self).update(fields)


def select(condition: Bool[jax.Array, ""] | bool, chosen: Tree, otherwise: Tree) -> Tree:
    """Returns `chosen` if `condition` holds, and else `otherwise`, a tree of the same structure."""
    return jax.tree.map(
        lambda first, second: jnp.where(condition, first, second), chosen, otherwise
    )


def entry(tree: Tree, index: Int[jax.Array, ""]) -> Tree:
    """Returns `leaf[index]` for each leaf, without the code that wraps a negative index."""
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(
            leaf, index, 0, False, allow_negative_indices=False
        ),
        tree,
    )


def with_entry(tree: Tree, index: Int[jax.Array, ""], new: Tree) -> Tree:
    """Returns `tree` with `new` as its `entry` at `index`."""
    update = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda leaf, value: update(leaf, value, index, 0), tree, new)


def apply_if(condition: Bool[jax.Array, ""], function: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """Returns `function(tree)` if `condition` holds, and otherwise `tree`.

    It is a loop of at most one pass, which `vmap` skips when no task needs it. A `cond` would
    always run.
    """
    return jax.lax.while_loop(
        lambda state: state[1], lambda state: (function(state[0]), ~state[1]), (tree, condition)
    )[0]


def map_unshared(function: Callable[[jax.Array], object], tree: Tree) -> Tree:
    """Applies `function` to every array of `tree` that is not in a `SHARED` field."""

    def visit(node: PyTree) -> PyTree:
        if not isinstance(node, Struct):
            return function(node)
        fields = unshared_fields(node)
        return node.replace(
            **{name: map_unshared(function, value) for name, value in fields.items()}
        )

    return jax.tree.map(visit, tree, is_leaf=lambda node: isinstance(node, Struct))


def unshared_fields(record: Struct) -> dict[str, PyTree]:
    """Returns by name the fields that are not static, shared or labels."""
    exempt = _fields_marked(type(record), "static", "shared", "label")
    names = [field.name for field in _fields(type(record)) if field.name not in exempt]
    return {name: getattr(record, name) for name in names}


def unshared_leaves(tree: PyTree) -> list[jax.Array]:
    """Returns the arrays that `map_unshared` visits."""
    leaves: list[jax.Array] = []
    map_unshared(leaves.append, tree)
    return leaves


def _fields(cls: type) -> tuple[dataclasses.Field[object], ...]:
    assert dataclasses.is_dataclass(cls)
    return dataclasses.fields(cls)


def _fields_marked(cls: type, *marks: str) -> list[str]:
    return [field.name for field in _fields(cls) if any(map(field.metadata.get, marks))]
