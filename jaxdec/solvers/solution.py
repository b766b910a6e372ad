"""What solvers return."""

from dataclasses import field
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int, PyTree

from jaxdec.core.bracket import Bracket
from jaxdec.core.struct import Struct
from jaxdec.solvers.game import Game

ArrayT = TypeVar("ArrayT", Array, np.ndarray)


class WarmStart(Struct):
    """A compact pair of strategies from which to start a nearby game.

    A solution of a matrix game holds one as `warm_start`. It has one more slot than the game has
    columns, which is enough for the rows of a vertex.

    Attributes:
        rows: The rows that the adversary plays.
        weights: The weight on each of them. All zeros ask for a cold start.
        x: The minimiser's strategy.
    """

    rows: Int[Array, " slots"]
    weights: Float[Array, " slots"]
    x: Float[Array, " columns"]

    @classmethod
    def cold(cls, game: Game, dtype: DTypeLike) -> "WarmStart":
        """Returns a start that knows nothing of `game` but its shape."""
        weights = jnp.zeros(game.shape[1] + 1, dtype)
        return cls(jnp.zeros_like(weights, jnp.int32), weights, game.simplices.centre(weights))

    @classmethod
    def near(cls, x: Float[Array, " columns"], nu: Float[Array, " rows"]) -> "WarmStart":
        """Returns a start from `x` and the heaviest rows of a dense `nu`."""
        weights, rows = jax.lax.top_k(nu, min(len(nu), len(x) + 1))
        spare = (0, len(x) + 1 - len(rows))
        return cls(jnp.pad(rows, spare), jnp.pad(weights, spare), x)

    def nu(self, game: Game) -> Float[Array, " rows"]:
        """Returns the adversary's weights on all the rows of `game`."""
        return jnp.zeros(game.shape[0], self.weights.dtype).at[self.rows].add(self.weights)


class Solution(Bracket, Struct, Generic[ArrayT]):
    r"""The value of a game, as a certified bracket, with the strategies that prove it.

    `jd.solve_game`, `jd.dec`, `jd.dig_dec` and `jd.optimistic_dec` return one that holds NumPy
    arrays, with the axes of any batch first. Their namesakes in `jd.pure` return JAX arrays.

    For a payoff matrix :math:`G` and one simplex, the strategies prove that

    .. math::

        \min_j \, (\nu G)_j \;\le\; \text{the true value} \;\le\; \max_i \, (G p)_i .

    Both sides are recomputed on the whole game. They are then widened by a bound on the rounding in
    that computation and, for a DEC, in the payoffs themselves.

    Attributes:
        value: The payoff of `p` against `nu`, an estimate inside the bracket. In `jd.pure` it has a
            gradient.
        lower: A certified lower bound on the true value, which `nu` guarantees.
        upper: A certified upper bound on the true value, which `p` guarantees.
        p: The minimiser's distribution over the columns, which for a DEC are the policies to play.
            For a game with several `blocks`, it holds their distributions end to end.
        nu: The adversary's distribution over the rows.
        output: What to recommend. For a plain game and for regret, this is `p`.
        steps: The number of pivots or iterations that the solver took.
        warm_start: An opaque record. Pass it as `warm_start` to a function of `jd.pure`, to start a
            nearby game of the same shape from here.
        policies: From `jd.dec` on a class of MDPs, the class's policies and any that the search
            found, of shape `[policies, steps, states, actions]`. `p` indexes it, or its pairs.
            Otherwise None.
        standard_error: From `jd.dec` on a Monte Carlo class, an estimate of how far sampling moves
            `value`. Otherwise None.
        finish_steps: For mirror descent, the iterations of the exact step that finishes it, which
            `steps` leaves out. Otherwise None.
        adversary: For a whole continuous class, the models that prove `lower`. Row b holds the
            parameters of the model that is played, with weight `nu[b]`, to make arm b the best. For
            all MDPs of a size, row b holds four tables that describe a random MDP. Otherwise None.

    Example:
        >>> import jaxdec as jd
        >>> solution = jd.solve_game([[2, -1], [-1, 1]])
        >>> print(solution.lower.round(6), solution.upper.round(6), solution.converged)
        0.2 0.2 True
        >>> solution.nu.round(6).tolist()
        [0.4, 0.6]
    """

    lower: Float[ArrayT, " *batch"]
    upper: Float[ArrayT, " *batch"]
    value: Float[ArrayT, " *batch"]
    p: Float[ArrayT, "*batch columns"]
    nu: Float[ArrayT, "*batch rows"]
    output: Float[ArrayT, "..."]
    steps: Int[ArrayT, " *batch"]
    warm_start: PyTree = field(repr=False)
    policies: Float[ArrayT, "policies steps states actions"] | None = field(
        default=None, repr=False
    )
    standard_error: Float[ArrayT, " *batch"] | None = None
    finish_steps: Int[ArrayT, " *batch"] | None = None
    adversary: Float[ArrayT, "..."] | None = field(default=None, repr=False)
