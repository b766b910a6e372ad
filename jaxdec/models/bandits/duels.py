"""Classes whose policies are ordered pairs, and whose only feedback on reward is who won."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float
from jaxdec.core.types import Tensor
from jaxdec.models.base import NoShownReward
from jaxdec.models.distances import bernoulli_log_likelihood, hellinger_terms
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import Bernoulli, Events, FreeModel
from jaxdec.models.records import Facts, Feedback, Structure


class Duels(NoShownReward):
    """Policy i * K + j compares i with j, and a round shows which won."""

    @abstractmethod
    def win_rates(self) -> Float[Array, "models arms arms"]:
        """Returns the probability, in each model, that the first of each pair beats the second."""

    def policy_values(self) -> Float[Array, "models policies"]:
        """Returns one half, less half the advantage of the pair's strongest opponent."""
        rates = self.win_rates()

        def strongest(
            found: Float[Array, "models arms arms"], opponent: Float[Array, "models arms"]
        ) -> tuple[Float[Array, "models arms arms"], None]:
            return jnp.maximum(found, opponent[:, :, None] + opponent[:, None]), None

        found, _ = jax.lax.scan(strongest, jnp.zeros_like(rates), rates.transpose(1, 0, 2))
        return 1 - found.reshape(len(rates), -1) / 2

    def mean_rewards(self, policy: Int[Array, ""], observation: PyTree) -> Float[Array, "models 0"]:
        return jnp.zeros((len(self), 0), jnp.float32)

    def structure(self) -> Structure:
        missing = "it holds preferences. Pass goal=jd.goals.Preference()"
        return Structure((self,), missing_rewards=missing, missing_values=missing)


class DuelingBandit(Duels):
    """A class of dueling bandits, built from an array that is not validated.

    Policy `i * K + j` compares arm i with arm j. It can be built inside JAX transformations, for
    example to differentiate a DEC in the preferences. Elsewhere, use `jd.models.dueling_bandit`.

    Args:
        preferences: The probability that arm i beats arm j in model n, at `[n, i, j]`, [N, K, K].
        model_names, policy_names: A name for each model, and for each ordered pair of arms.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> jd.pure.DuelingBandit(np.array([[[0.5, 0.8], [0.2, 0.5]]])).shape
        (1, 4)
    """

    preferences: Float[Tensor, "models arms arms"]

    @property
    def shape(self) -> tuple[int, int]:
        size, arms, _ = self.preferences.shape
        return size, arms**2

    def win_rates(self) -> Float[Array, "models arms arms"]:
        return as_float(self.preferences)

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        # Losing with (i, j) is winning with (j, i).
        wins = hellinger_terms(self.win_rates(), others.win_rates(), weights, mixture)
        return (wins + wins.transpose(0, 2, 1)).reshape(self.shape)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        differences = jnp.abs(self.win_rates()[:, None] - others.win_rates())
        return differences.reshape(len(self), *others.shape)

    def l1_divergence_constant(self, divergence: str) -> float:
        return 1

    def facts(self) -> Facts:
        return Facts(has_standard_divergences=True)

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Float[Array, ""]
    ) -> Float[Array, " models"]:
        return bernoulli_log_likelihood(
            self.win_rates().reshape(self.shape)[:, policy], observation
        )

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        return FreeModel((Bernoulli(self.shape[1]),), _events)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, ""]:
        return jax.random.uniform(key)

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, ""]
    ) -> Feedback:
        rate = self.win_rates().reshape(self.shape)[model, policy]
        return Feedback((noise < rate).astype(rate.dtype), jnp.zeros(0, rate.dtype))

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        return Feedback(checked_verdict("observation", observation), np.zeros(0))


def dueling_bandit(
    preferences: ArrayLike,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> DuelingBandit:
    """Builds a class of bandits in which a round compares two arms, and shows only which won.

    Policy `i * K + j` compares arm i with arm j. The observation is 1 if arm i won, and 0 if not.
    There are no rewards, so pass `goal=jd.goals.Preference()` to a DEC or a learner.

    Args:
        preferences: The probability that arm i beats arm j in model n, at `[n, i, j]`, [N, K, K].
            The two orders of a pair must sum to one, so the diagonal is 0.5.
        model_names: A name for each model, which can stand for its number in other calls.
        policy_names: A name for each of the K arms. The pairs are named after them.

    Returns:
        The class of N models, whose policies are the K K ordered pairs of arms.

    Raises:
        ValueError: If `preferences` is not square in the arms, or does not hold such probabilities.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.dueling_bandit([[[0.5, 0.8], [0.2, 0.5]]], policy_names=["a", "b"])
        >>> models.policy_names
        ('a vs a', 'a vs b', 'b vs a', 'b vs b')
    """
    preferences = checks.array("preferences", preferences, "models, arms, arms")
    size, arms, opponents = preferences.shape
    if arms != opponents:
        raise ValueError(f"preferences has shape {preferences.shape}, but must be square in arms.")
    return DuelingBandit(
        checked_win_rates("preferences", preferences),
        model_names=checks.names("model_names", model_names, size),
        policy_names=pair_names(checks.names("policy_names", policy_names, arms)),
    )


def checked_win_rates(
    name: str, rates: Float[np.ndarray, "*batch arms arms"]
) -> Float[np.ndarray, "*batch arms arms"]:
    """Returns `rates`, scaled so that the two orders of each pair sum to exactly one."""
    totals = checks.unit_interval(name, rates) + rates.swapaxes(-1, -2)
    rule = "it and the chance for the opposite order must sum to one, so a tie is 0.5"
    close = np.abs(totals - 1) <= checks.sum_tolerance(2)
    return checks.entries(name, rates, close, rule) / totals


def checked_verdict(name: str, verdict: object) -> Float[np.ndarray, ""]:
    """Returns a user's report of who won, as a number in [0, 1]."""
    if verdict is None:
        raise ValueError(f"{name} is missing. Pass 1 if the first of the pair won, and 0 if not.")
    return np.asarray(checks.number(name, verdict, least=0, most=1))


def pair_names(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Returns a name for each ordered pair, or None if the arms have no names."""
    return names and tuple(f"{first} vs {second}" for first in names for second in names)


def _events(models: DuelingBandit, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events]:
    rates = models.win_rates().reshape(models.shape)[:, policy]
    return (Events.of(policy, feedback.observation, rates),)
