"""Capabilities that estimators and their guarantees rely on."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.models.facts import fact


class Factored(ABC):
    """A round as an observation, followed by rewards whose means depend on it.

    Implement `observation_log_likelihood` and `mean_rewards` to unlock Tempered Aggregation, which
    needs no law for the rewards. D_RL sees a model in the same way.
    """

    @abstractmethod
    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: PyTree
    ) -> Float[Array, " models"]:
        """Returns each model's log-probability of the observation alone, without the reward.

        Args:
            policy: The number of the policy that was played.
            observation: The round's `Feedback.observation`.

        Returns:
            An array [N]. It is zero for a bandit, which has no observation.
        """

    @abstractmethod
    def mean_rewards(
        self, policy: Int[Array, ""], observation: PyTree
    ) -> Float[Array, "models ..."]:
        """Returns each model's expectation of the reward, given the observation.

        Args:
            policy: The number of the policy that was played.
            observation: The round's `Feedback.observation`.

        Returns:
            An array [N, ...], whose other axes are those of `Feedback.reward`.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> print(models.mean_rewards(1, None))
            [0.3 0.6]
        """

    def optimistic_log_likelihood(
        self, policy: Int[Array, ""], observation: PyTree
    ) -> Float[Array, " models"]:
        """Returns the log-likelihood that Tempered Aggregation, MOPS and OMLE use.

        In a cover, it must be at least that of every model for which a listed one stands.

        Args:
            policy: The number of the policy that was played.
            observation: The round's `Feedback.observation`.

        Returns:
            An array [N]. By default it is `observation_log_likelihood`.
        """
        return self.observation_log_likelihood(policy, observation)


class Guarantees:
    """What Theorem C.1 of Chen, Mei and Bai needs to know of the rewards.

    Override `reward_variance_proxy` to unlock the bounds on a run's regret.
    """

    def reward_variance_proxy(self) -> float | None:
        """Returns the sub-Gaussian variance proxy of a reward given the observation, or None."""
        return None

    def squared_reward_diameter(self) -> float:
        """Returns a bound on the squared distance between two models' vectors of mean rewards."""
        return 2

    def guarantee_obstacle(self) -> str | None:
        """Returns why `regret_bound` does not apply to this class, or None if it does."""
        return None


class Sampling(NamedTuple):
    """Says that a class's estimates are means of independent terms with their natural ranges.

    Attributes:
        samples: How many terms each mean has.
        episodes: How many independent episodes a round shows. Their affinities multiply.
        policies: How many policies one episode can follow.
    """

    samples: int
    episodes: int
    policies: int


class MonteCarlo:
    """Values and divergences that are estimated from samples.

    Override `replicates` to unlock standard errors, and give a `guarantee_obstacle` too.
    """

    def replicates(self) -> list[Self]:
        """Returns the class as estimated from each equal batch of samples, or [] if exact."""
        return []

    @fact
    def sampling(self) -> Sampling | None:
        """Returns how the estimates are made, if that is enough to bound their errors."""
        return None
