"""Building a continuous class from a user's prior and function."""

from collections.abc import Callable, Iterable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Key, PyTree

from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.snapshot import Snapshot
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.distributions import LARGEST_SCALE, MIN_SIGMA
from jaxdec.models.continuous.particles import ParticleFilter, checked_means
from jaxdec.models.misfit.particles import ParticleTest

_EXAMPLES = 256


class Prior(Protocol):
    """A distribution over one model's parameters, written in JAX."""

    def sample(self, key: Key[Array, ""], /) -> PyTree: ...

    def log_prob(self, parameters: PyTree, /) -> Array: ...


class FromPrior(ParticleFilter):
    """The class that `from_prior` returns."""

    def misfit_test(self) -> ParticleTest:
        return ParticleTest(self._free_model(), self)


def from_prior(
    prior: Prior,
    function: Callable[[PyTree], Array],
    *,
    sigma: float | None = None,
    particles: int = 512,
    policy_names: Iterable[object] | None = None,
) -> ContinuousClass:
    r"""Build the class of all bandits whose means are a function of parameters with a prior.

    .. math:: \theta \sim \text{prior}, \qquad \mathbb{E}[r \mid \text{arm } k] = f(\theta)_k

    The posterior is an estimate, held as weighted particles. They are resampled and moved by
    Metropolis steps every 32 rounds, and whenever their effective sample size falls below half of
    their number. `Runs.effective_sample_size` reports that size, less copies, for each round.
    Truths are drawn from the prior itself, and not from the particles.

    Args:
        prior: An object with the methods `sample(key)` and `log_prob(parameters)`, written in JAX.
            The parameters are real numbers, as an array or a pytree of arrays. `log_prob` may be
            unnormalised, is minus infinity outside the support, and is summed if it is an array.
        function: From one model's parameters to its means [arms], written in JAX. The class keeps
            a copy of the arrays that it and the prior read.
        sigma: The deviation of normal rewards, whose means may be any numbers. By default the
            rewards are Bernoulli, and the means must lie in [0, 1].
        particles: How many to keep. Use at least twenty for each parameter.
        policy_names: A name for each arm.

    Returns:
        A continuous class.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> class Normal:
        ...     def sample(self, key):
        ...         return jax.random.normal(key, (2,))
        ...     def log_prob(self, theta):
        ...         return -theta @ theta / 2
        >>> doses = np.array([[1.0, -1.0], [1.0, 0.0], [1.0, 1.0]])
        >>> logistic = jd.models.from_prior(Normal(), lambda theta: jax.nn.sigmoid(doses @ theta))
        >>> logistic.draws(10).shape
        (10, 3)
    """
    _require_methods(prior, function)
    particles = checks.integer("particles", particles, least=16)
    if sigma is not None:
        sigma = checks.number("sigma", sigma, least=MIN_SIGMA, most=LARGEST_SCALE)
    bits = np.stack([np.zeros(_EXAMPLES), np.arange(_EXAMPLES)], axis=1).astype(np.uint32)

    def parameters_at(bits: Array) -> PyTree:
        return prior.sample(jax.random.wrap_key_data(bits, impl="threefry2x32"))

    sample = Snapshot("prior.sample", lambda bits: ravel_pytree(parameters_at(bits))[0], bits)
    with double_precision():
        layout = jax.eval_shape(parameters_at, bits[0])
        _require_real(layout)
        unravel = ravel_pytree(jax.tree.map(lambda leaf: np.zeros(leaf.shape), layout))[1]
        draws = np.asarray(jax.jit(jax.vmap(sample))(bits))
        log_prob = Snapshot("prior.log_prob", lambda x: jnp.sum(prior.log_prob(unravel(x))), draws)
        means_at = Snapshot("function", lambda x: function(unravel(x)), draws)
        found = jax.jit(jax.vmap(lambda x: (log_prob(x), means_at(x))))(draws)
        log_probs, means = map(np.asarray, found)
    if not np.isfinite(log_probs).all():
        raise ValueError(
            f"prior.log_prob is {np.min(log_probs)} at a draw of prior.sample, but must be finite "
            "there. Check that the two describe the same distribution."
        )
    means = checked_means(np.asarray(means, float), sigma, "at a draw from the prior")
    size = 8.0 * particles * (draws.shape[1] + means.shape[1])
    checks.memory(f"{particles:,} particles", 8 * size, "Lower particles.")
    functions = sample, log_prob, means_at
    sizes = means.shape[1], draws.shape[1], particles
    return FromPrior(*functions, sigma, *sizes).named(policy_names)


def _require_methods(prior: object, function: object) -> None:
    for method in ("sample", "log_prob"):
        if not callable(getattr(prior, method, None)):
            raise TypeError(
                f"prior is a {type(prior).__name__}, which has no method {method}. Pass an object "
                "with sample(key) and log_prob(parameters), and then the function."
            )
    if not callable(function):
        raise TypeError(
            f"function is a {type(function).__name__}, but must be a function from one model's "
            "parameters to its means."
        )


def _require_real(layout: PyTree) -> None:
    for leaf in jax.tree.leaves(layout):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise ValueError(
                f"prior.sample returns {leaf.dtype}, but particles can only be moved in real "
                "parameters. List discrete ones with from_function, or draw a real number and "
                "round it in the function."
            )
