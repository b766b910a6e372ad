"""Frozen records that are also JAX pytrees."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")

STATIC = {"static": True}
"""Field metadata: a hashable setting. A new value compiles a new program."""

SHARED = {"shared": True}
"""Field metadata: an array without the record's model axis or batch axes."""

LABEL = {"label": True}
"""Field metadata: text for people. It becomes None inside JAX transformations."""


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

        def flatten(record: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(record)
            return [values[name] for name in arrays], tuple(values[name] for name in static)

        def unflatten(settings: tuple[Any, ...], children: Iterable[Any]) -> Struct:
            record = object.__new__(cls)
            vars(record).update(dict.fromkeys(labels))
            vars(record).update(zip(static, settings, strict=True))
            vars(record).update(zip(arrays, children, strict=True))
            return record

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. Nothing is validated."""
        if unknown := changes.keys() - vars(self).keys():
            raise ValueError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        record = object.__new__(type(self))
        vars(record).update(vars(self), **changes)
        return record

    def _store(self, **fields: Any) -> None:
        """Keep the validated form of some fields. For `__post_init__` alone."""
        vars(self).update(fields)


def select(condition: jax.Array | bool, chosen: Tree, otherwise: Tree) -> Tree:
    """One of two trees of the same structure."""
    return jax.tree.map(
        lambda first, second: jnp.where(condition, first, second), chosen, otherwise
    )


def apply_if(condition: jax.Array, function: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """Under vmap this loop is skipped when no lane needs it, whereas a `cond` always runs."""
    return jax.lax.while_loop(
        lambda state: state[1], lambda state: (function(state[0]), ~state[1]), (tree, condition)
    )[0]


def map_unshared(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Apply `function` to every array of `tree` that is not in a `SHARED` field."""

    def visit(node: Any) -> Any:
        if not isinstance(node, Struct):
            return function(node)
        own = unshared_fields(node)
        return node.replace(**{name: map_unshared(function, value) for name, value in own.items()})

    return jax.tree.map(visit, tree, is_leaf=lambda node: isinstance(node, Struct))


def unshared_fields(record: Struct) -> dict[str, Any]:
    names = [field.name for field in _fields(type(record)) if not _is_exempt(field)]
    return {name: getattr(record, name) for name in names}


def unshared_leaves(tree: Any) -> list[Any]:
    """The arrays that `map_unshared` visits."""
    leaves: list[Any] = []
    map_unshared(leaves.append, tree)
    return leaves


def _fields(cls: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(cls)


def _fields_marked(cls: type, mark: str) -> list[str]:
    return [field.name for field in _fields(cls) if field.metadata.get(mark)]


def _is_exempt(field: dataclasses.Field[Any]) -> bool:
    return any(field.metadata.get(mark) for mark in ("static", "shared", "label"))
