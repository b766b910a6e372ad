"""How unlikely a model may be before a DEC learner stops guarding against it.

A model that is left out may never be tested again, so a fixed bar would give up the truth for good.
The posterior ever falls to x times the truth's prior weight with probability at most x. So if the
bar falls as 1 / t, the truth is below it in O(log T) of T rounds, on average.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

# After so many rounds, the bar for a model's weight has halved.
_HALVING_ROUNDS = 500
# An oracle's confidence set reaches so many standard errors, until after so many rounds it grows.
FIRST_CONFIDENCE, STEADY_ROUNDS = 2, 2000


def bar_share(rounds: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the share of the first round's bar that a model must clear after so many rounds."""
    return 1 / (1 + rounds / _HALVING_ROUNDS)


def confidence(rounds: Float[Array, ""]) -> Float[Array, ""]:
    """Returns a number of standard errors beyond which the normal density falls as 1 / t."""
    return jnp.sqrt(FIRST_CONFIDENCE**2 + 2 * jnp.log((rounds / STEADY_ROUNDS).clip(1)))
