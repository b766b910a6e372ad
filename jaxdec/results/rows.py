"""The records of many rounds, as one table on the device."""

import math
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor

Columns = tuple[tuple[str, tuple[int, ...], np.dtype], ...]


class Rows(Struct):
    """A row of numbers for each round: one write, whereas each field by itself would be many.

    Attributes:
        columns: The name, shape and dtype of each field in a row.
    """

    table: Float[Tensor, "*lanes rounds columns"]
    columns: Columns = field(metadata=STATIC)

    @classmethod
    def blank(cls, fields: dict[str, jax.ShapeDtypeStruct], count: int) -> "Rows":
        """Room for `count` rows of fields with these shapes and dtypes."""
        columns = tuple((name, layout.shape, layout.dtype) for name, layout in fields.items())
        return cls(jnp.zeros((count, sum(layout.size for layout in fields.values()))), columns)

    def written(self, index: Int[Array, ""], fields: dict[str, Array]) -> "Rows":
        row = jnp.concatenate([fields[name].ravel() for name, *_ in self.columns], dtype=float)
        return self.replace(table=jax.lax.dynamic_update_index_in_dim(self.table, row, index, 0))

    def fields(self, rounds: int) -> dict[str, np.ndarray]:
        """Returns the first rounds of each lane, as [lanes, rounds, ...]."""
        table, found, first = np.asarray(self.table)[:, :rounds], {}, 0
        for name, shape, dtype in self.columns:
            values = table[..., first : (first := first + math.prod(shape))]
            found[name] = values.reshape(*table.shape[:2], *shape).astype(dtype, copy=False)
        return found
