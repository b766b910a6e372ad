"""What a learner chooses in one round."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PyTree
from numpy.typing import ArrayLike

from jaxdec.core.arithmetic import normalise
from jaxdec.core.struct import Struct
from jaxdec.core.types import Tensor
from jaxdec.solvers.solution import Solution


class Decision(Struct):
    """What a learner chooses in one round.

    Args:
        p: The distribution from which the policy is drawn, with shape [policies]. It must sum to
            one, to within 1e-5. `jd.run` and `jd.Agent` refuse any other.
        output: What the learner recommends in this round. For regret this is `p`. Other goals say
            what their output is.
        lower: A certified lower bound on this round's DEC, or None if no game was solved.
        upper: A certified upper bound on it, or None.
        converged: Whether `upper - lower` meets the accuracy asked for, or None.
        gamma: The price of information, if the learner chose it in this round.
        policies: If each round has its own MDP policies, the tables that `p` numbers in this
            round. `output` is then their mean under `p`.
        memory: From a `Rule`, what it will find as `View.memory` in the next round.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> p = np.array([0.25, 0.75])
        >>> jd.learners.Decision(p, output=p).p.tolist()
        [0.25, 0.75]
    """

    p: Float[Tensor, " policies"]
    output: Float[Tensor, "*outputs"]
    lower: Float[Tensor, ""] | None = None
    upper: Float[Tensor, ""] | None = None
    converged: Bool[Tensor, ""] | bool | None = None
    gamma: Float[Tensor, ""] | None = None
    policies: Float[Tensor, "policies steps states actions"] | None = None
    memory: PyTree = None


def decision_of(solved: Solution[Array]) -> Decision:
    return Decision(solved.p, solved.output, solved.lower, solved.upper, solved.converged)


def following(policy: Float[Array, "steps states actions"]) -> Decision:
    """Returns the decision to play this one MDP policy."""
    return Decision(jnp.ones(1), policy, policies=policy[None])


def evenly_best(scores: Float[Array, " policies"]) -> Float[Array, " policies"]:
    return normalise((scores == scores.max()).astype(scores.dtype))


def bounded(factor: ArrayLike, like: Array) -> Array:
    """Returns the factor, capped where it already decides alone, so that nothing overflows."""
    return jnp.minimum(jnp.asarray(factor, like.dtype), float(jnp.finfo(like.dtype).max) ** 0.75)
