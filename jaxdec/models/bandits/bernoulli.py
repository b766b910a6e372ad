"""Bandits whose rewards are 0 or 1."""

from collections.abc import Iterable
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot
from jaxdec.core.labels import Labels
from jaxdec.core.struct import SHARED
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.base import Bandit, Moments, arm_means, clipped, is_mean
from jaxdec.models.base import ModelClass, reward_events
from jaxdec.models.coverage import as_sample
from jaxdec.models.distances import bernoulli_log_likelihood
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import Bernoulli, FreeModel
from jaxdec.models.observations import with_bernoulli
from jaxdec.models.records import Facts, Feedback

_ENTRIES_CHECKED_AT_ONCE = 2**16


class BernoulliRewards(Bandit):
    """A bandit whose arms pay 1 with the probabilities `policy_values`, and otherwise 0."""

    def hellinger_divergence(
        self, others: ModelClass, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        reference = Moments.of(others, weights, rooted=True, mixture=mixture)
        return reference.distances(self.policy_values())

    @depends_on("hellinger_divergence")
    def matches_bernoulli_bandit(self, divergence: str) -> bool:
        return divergence == "hellinger" or super().matches_bernoulli_bandit(divergence)

    @depends_on("observation_laws", "values")
    def facts(self) -> Facts:
        return Facts(shown_reward_range=1)

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        return bernoulli_log_likelihood(self.mean_rewards(policy, None), feedback.reward)

    @depends_on("log_likelihood")
    def free_model(self) -> FreeModel:
        return FreeModel((Bernoulli(self.shape[1]),), reward_events, arm_means)

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        return with_bernoulli(np.ones(1), self.values[..., None])

    def traced_laws(self) -> Float[Array, "models policies observations"]:
        return with_bernoulli(1, self.policy_values()[..., None])

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, ""]:
        return jax.random.uniform(key)

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, ""]
    ) -> Feedback:
        mean = self._mean(model, policy)
        return Feedback(None, (noise < mean).astype(mean.dtype))

    def reward_variance_proxy(self) -> float:
        return 0.25

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        feedback = super().checked_feedback(policy, observation, reward)
        checks.unit_interval("reward", feedback.reward)
        return feedback

    def mismatch(self, other: ModelClass) -> str | None:
        return None if isinstance(other, BernoulliRewards) else super().mismatch(other)


class BernoulliBandit(BernoulliRewards):
    """A class of Bernoulli bandits, built from an array that is not validated.

    It can be built inside JAX transformations. Elsewhere, use `jd.models.bernoulli_bandit`.

    Args:
        means: The probability that each arm of each model pays 1, [N, K].
        model_names, policy_names: A name for each model, and for each arm.

    Example:
        >>> import jaxdec as jd
        >>> import jax
        >>> import jax.numpy as jnp
        >>> def best_value(means):
        ...     return jd.pure.BernoulliBandit(means).policy_values().max()
        >>> jax.grad(best_value)(jnp.array([[0.7, 0.3], [0.4, 0.6]])).tolist()
        [[1.0, 0.0], [0.0, 0.0]]
    """

    means: Float[Tensor, "models policies"]

    def policy_values(self) -> Float[Array, "models policies"]:
        return as_float(self.means)


class LinearBandit(BernoulliRewards):
    """A class of linear Bernoulli bandits, built from arrays that are not validated.

    Arm k of model n pays 1 with probability `thetas[n] @ features[k]`, clipped to [0, 1]. It can be
    built inside JAX transformations. Elsewhere, use `jd.models.linear_bandit`.

    Args:
        thetas: Each model's parameters, [N, d].
        features: Each arm's features, [K, d].
        model_names, policy_names: A name for each model, and for each arm.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> jd.pure.LinearBandit(np.array([[0.5], [1.0]]), np.array([[1.0], [0.5]])).values.tolist()
        [[0.5, 0.25], [1.0, 0.5]]
    """

    thetas: Float[Tensor, "models dimensions"]
    features: Float[Tensor, "policies dimensions"] = field(metadata=SHARED)

    def policy_values(self) -> Float[Array, "models policies"]:
        return clipped(dot(as_float(self.thetas), as_float(self.features).T))

    @depends_on("policy_values")
    def linear_form(
        self,
    ) -> tuple[Float[Array, "models dimensions"], Float[Array, "policies dimensions"]] | None:
        return as_float(self.thetas), as_float(self.features)

    def mean_rewards(self, policy: Int[Array, ""], observation: None) -> Float[Array, " models"]:
        if (form := self.linear_form()) is None:
            return super().mean_rewards(policy, observation)
        return clipped(dot(form[0], jnp.take(form[1], policy, axis=0, mode="clip").T))

    def prepare(self) -> ModelClass:
        if self._can_be_tabulated(LinearBandit):
            return BernoulliBandit(self.policy_values())
        return super().prepare()


def bernoulli_bandit(
    means: ArrayLike,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> BernoulliBandit:
    r"""Builds a class of bandits whose rewards are 0 or 1.

    Each model is one guess at the arms' means, and each policy plays one arm. A round shows only
    the reward, so D_RL is the squared difference of the means. An `Agent` may also be told a reward
    r between 0 and 1, whose likelihood under the mean :math:`\mu` is :math:`\mu^r (1-\mu)^{1-r}`.

    Args:
        means: The probability that each arm of each model pays 1, [N, K].
        model_names, policy_names: A name for each model, and for each arm. A model's name can
            stand for its number in other calls.

    Returns:
        The class of N models and K arms. It holds a copy of `means`.

    Raises:
        ValueError: If `means` does not have two axes, or has an entry outside [0, 1].

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> models.values.argmax(axis=1).tolist()  # each model's best arm
        [0, 1]
    """
    labels = Labels(models=model_names, arms=policy_names)
    means = labels.aligned("means", means, "models, arms")
    means = checks.unit_interval("means", checks.array("means", means, "models, arms"))
    return BernoulliBandit(means).named(labels["models"], labels["arms"])


def linear_bandit(
    thetas: ArrayLike,
    features: ArrayLike,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> LinearBandit:
    r"""Builds a class of Bernoulli bandits whose means are linear in the arms' features.

    .. math:: f^n(k) = \langle \theta_n, x_k \rangle.

    The class keeps only the parameters. A large one is evaluated a chunk of models at a time, so
    that a DEC needs no [N, K] array.

    Args:
        thetas: Each model's parameters, [N, d].
        features: Each arm's features, [K, d].
        model_names, policy_names: A name for each model, and for each arm.

    Returns:
        The class of N models and K arms.

    Raises:
        ValueError: If the shapes disagree, or if a mean lies outside [0, 1].

    Example:
        >>> import jaxdec as jd
        >>> jd.models.linear_bandit([[0.5], [1.0]], [[1.0], [0.5]]).values.tolist()
        [[0.5, 0.25], [1.0, 0.5]]
    """
    labels = Labels(models=model_names, arms=policy_names)
    thetas = checks.array("thetas", labels.aligned("thetas", thetas, "models, d"), "models, d")
    features = checks.array("features", labels.aligned("features", features, "arms, d"), "arms, d")
    if thetas.shape[1] != features.shape[1]:
        raise ValueError(
            f"features has {features.shape[1]} columns, but must have as many as thetas, "
            f"{thetas.shape[1]}."
        )
    step = max(_ENTRIES_CHECKED_AT_ONCE // len(features), 1)
    for first in range(0, len(thetas), step):
        means = thetas[first : first + step] @ features.T
        outside = ~is_mean(means)
        if outside.any():
            model, arm = np.unravel_index(outside.argmax(), means.shape)
            raise ValueError(
                f"thetas[{first + model}] . features[{arm}] is {means[model, arm]:.12g}, but a "
                "mean must lie in [0, 1]. Scale thetas down, or add a constant feature."
            )
    return LinearBandit(thetas, features).named(labels["models"], labels["arms"])


def from_counts(
    successes: ArrayLike,
    trials: ArrayLike,
    size: int = 1000,
    seed: int = 0,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> BernoulliBandit:
    r"""Builds a class of Bernoulli bandits that are plausible given past counts.

    Each model draws each arm's mean from its posterior under a uniform prior. After s successes in
    t trials, that is :math:`\mathrm{Beta}(1 + s, 1 + t - s)`.

    The result is a sample, and what is computed from it changes with `seed`. For the whole class
    under the same posterior, use `beta_bernoulli(1 + successes, 1 + trials - successes)`.

    Args:
        successes: How many times each arm paid 1, [K].
        trials: How many times each arm was played, [K].
        size: The number of models, N.
        seed: The seed of the draws.
        model_names, policy_names: A name for each model, and for each arm.

    Returns:
        The class of N models and K arms.

    Raises:
        ValueError: If a count is negative, or if an arm has more successes than trials.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.from_counts([10, 80], [100, 100], size=200)
        >>> models.shape, models.values.mean(axis=0).round(1).tolist()
        ((200, 2), [0.1, 0.8])
    """
    labels = Labels(models=model_names, arms=policy_names)
    successes, trials = checked_counts(
        labels.aligned("successes", successes, "arms"), labels.aligned("trials", trials, "arms")
    )
    size, seed = checks.integer("size", size, least=1), checks.integer("seed", seed)
    checks.memory(f"A class of size {size:,}", 8 * size * len(trials), "Lower size.")
    rng = np.random.default_rng(seed)
    means = rng.beta(1 + successes, 1 + trials - successes, (size, len(trials)))
    return as_sample(BernoulliBandit(means).named(labels["models"], labels["arms"]))


def checked_counts(
    successes: object, trials: object
) -> tuple[Float[np.ndarray, " arms"], Float[np.ndarray, " arms"]]:
    won = checks.non_negative("successes", checks.array("successes", successes, "arms"))
    tried = checks.non_negative("trials", checks.array("trials", trials, "arms"))
    checks.same_shape("trials", tried, "successes", won)
    checks.entries("successes", won, won <= tried, "must not exceed that arm's trials")
    return won, tried
