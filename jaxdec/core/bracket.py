"""The base of every result that has a lower and an upper bound."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxdec.core.struct import STATIC

Bound: TypeAlias = Float[Any, " *batch"]
"""A number, or a NumPy or JAX array of them."""

BY_MERGING = "listed policies, by merged episodes"
"""What a bracket covers that stays open because it rests on summaries of the episodes."""


@dataclass(frozen=True, eq=False, repr=False)
class Bracket:
    """Two certified bounds on a number, or on each of a batch of them.

    Every coefficient and measure returns a subclass, which adds the witnesses of its bounds.

    Attributes:
        lower: A lower bound.
        upper: An upper bound.
        converged: Whether the two are as close as the function promises. They hold either way. It
            is false for a bracket that is wide by design, as `covers` then shows.
        covers: What the bracket holds for. It is None in `jd.pure`, which solves what it is given.

            - "game": the matrix that was given.
            - "finite class": every model and every decision of the class.
            - "all policies": a finite class of MDPs, over every Markov policy.
            - "listed policies": the same over `policies` alone, with gaps to the best of those.
            - "listed policies, by merged episodes": Dig-DEC over `policies`, with whole episodes.
              They were too many to list, so the bracket comes from summaries, and may stay open.
            - "listed policies, with 95% confidence": a Monte Carlo class. The bracket includes the
              sampling error, and holds with that probability over the class's samples. With
              "about 95%", it rests on a normal approximation.
            - "Monte Carlo estimates": the game of such a class's estimates, and not its true one.
            - "whole class": all the infinitely many models of a continuous class.
            - "draws": only a sample of such a class was solved, which `value` and `p` describe.
              `lower` holds for the class too, but nothing bounds it above, so `upper` is infinite.
            - "draws and listed policies": the same, for a learner that may play only `policies`.

    Example:
        >>> import jaxdec as jd
        >>> found = jd.solve_game([[2, -1], [-1, 1]])
        >>> print(isinstance(found, jd.Bracket), found.converged, found.covers)
        True True game
    """

    lower: Bound
    upper: Bound
    _: KW_ONLY
    converged: Bool[Any, " *batch"]
    covers: str | None = field(default=None, metadata=STATIC)

    def __init_subclass__(cls) -> None:
        # A dataclass would otherwise write a repr of its own.
        cls.__repr__ = Bracket.__repr__  # type: ignore[method-assign]
        super().__init_subclass__()

    def __repr__(self) -> str:
        shown = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        texts = [f"{name}={_text(value)}" for name, value in shown.items() if value is not None]
        return f"{type(self).__name__}({', '.join(texts)})"

    @property
    def duality_gap(self) -> Bound:
        """The width of the bracket, `upper - lower`."""
        return self.upper - self.lower


def _text(value: object) -> str:
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
    if not is_array or isinstance(value, jax.core.Tracer):
        return repr(value)
    # A bound is printed in full, since a rounded one need not hold.
    if (array := np.asarray(value)).ndim:
        return np.array2string(array, separator=", ", floatmode="unique")
    return repr(array.item())
