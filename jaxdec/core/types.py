"""Array types that jaxtyping does not name."""

from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np

Tensor: TypeAlias = jax.Array | np.ndarray
"""An array that is NumPy's while its record is with the user, and JAX's inside a transformation."""

Devices: TypeAlias = str | jax.Device | Sequence[jax.Device] | None
"""A platform's name, "all", one device, several, or None for JAX's default."""
