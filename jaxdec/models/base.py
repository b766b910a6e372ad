"""The base class of every finite family of models."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.labels import checked_names
from jaxdec.core.resources import double_precision
from jaxdec.core.struct import LABEL, Struct, map_unshared
from jaxdec.core.types import Tensor
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.distances import blend, kl, root
from jaxdec.models.facts import StatesFacts, fact, overrides
from jaxdec.models.misfit.laws import Events, FreeModel, Normal
from jaxdec.models.observations import UnlistedError
from jaxdec.models.records import Facts, Feedback, SquaredTerm, Structure


class ModelClass(Struct, StatesFacts, ABC):
    """A finite class of N models that share K policies, and the base of every family.

    A model says what a round shows under each policy: an observation and a reward. To use a class,
    build it with a constructor in `jd.models`, and read `shape`, `values` and `unscale`.

    To write a family, subclass it. The subclass becomes a frozen dataclass and a pytree. List its
    arrays as fields, with the models along the first axis. Mark any other array with
    `jd.pure.SHARED`, and any setting with `jd.pure.STATIC`. Then implement seven methods in JAX:

    - `sample` and `log_likelihood`, the core, which simulation and Bayes' rule use;
    - `policy_values`, which defines regret;
    - `rl_divergence` and `hellinger_divergence`, which define the DEC;
    - `observation_log_likelihood` and `mean_rewards`, which Tempered Aggregation uses.

    Every other method has a default, and overriding it unlocks something. `structure` says what a
    round consists of. `facts`, and the methods whose docs begin "A fact", state what bounds and
    fast paths rest on. Facts are trusted, so state only what you can prove. A subclass that
    overrides a method which a fact may rest on loses that fact, unless it states the fact again.

    Args:
        model_names: A name for each model, which can stand for its number in other calls.
        policy_names: A name for each policy.

    Attributes:
        pairwise: Whether a divergence costs time for each pair of models. Runs then tabulate it.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> isinstance(models, jd.models.ModelClass), models.values.tolist()
        (True, [[0.7, 0.3], [0.4, 0.6]])
    """

    model_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )
    policy_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )

    pairwise: ClassVar[bool] = False
    _unrelated_to_facts: ClassVar[frozenset[str]] = frozenset(
        {"sample", "draw_noise", "checked_feedback", "mismatch", "align", "named", "working_bytes"}
        | {"reward_variance_proxy", "squared_reward_diameter", "guarantee_obstacle"}
        | {"value_roundings", "divergence_roundings"}
    )

    # The seven methods of every family.

    @abstractmethod
    def sample(self, model: Int[Array, ""], policy: Int[Array, ""], noise: PyTree) -> Feedback:
        """Plays one round of a policy in one model.

        Args:
            model: The model's number.
            policy: The policy's number.
            noise: What `draw_noise` returned, which by default is a random key.

        Returns:
            What the round shows. Its shapes must be the same for all models and policies.
        """

    @abstractmethod
    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        """Returns each model's log-probability, or log-density, of all that a round showed.

        Args:
            policy: The number of the policy that was played.
            feedback: The round's observation and reward.

        Returns:
            An array [N], which is minus infinity for a model that rules the feedback out.
        """

    @abstractmethod
    def policy_values(self) -> Float[Array, "models policies"]:
        """Returns each policy's expected total reward under each model, as a JAX array.

        A family implements this. To read the result outside JAX transformations, use `values`.

        Returns:
            The values, [N, K]. They must lie in [0, 1].
        """

    @abstractmethod
    def rl_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        r"""Returns the squared divergence D_RL from each of these models to a reference.

        It compares the laws :math:`P` of the observation, and the mean rewards :math:`R` given it:

        .. math::

            D_{\mathrm{RL}}^2(M(\pi), M'(\pi)) = D_{\mathrm{H}}^2(P^M(\pi), P^{M'}(\pi))
            + \mathbb{E}_{o \sim P^M(\pi)} \lVert R^M(o) - R^{M'}(o) \rVert_2^2.

        It is due to Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
        Coefficients".

        Args:
            others: The reference's models, of the same family and with the same policies.
            weights: The reference's weight on each of `others`. They sum to one.
            mixture: Whether to return the divergence to the mixture of `others`. Otherwise it is
                the weighted mean of the divergences to each.

        Returns:
            The divergence under each policy, [N, K].
        """

    @abstractmethod
    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        r"""Returns the squared Hellinger distance from each of these models to a reference.

        It compares the laws of all that a round shows, rewards included, and lies in [0, 2]:

        .. math:: D_{\mathrm{H}}^2(P, Q) = \int \big(\sqrt{dP} - \sqrt{dQ}\big)^2.

        Args:
            others: The reference's models, of the same family and with the same policies.
            weights: The reference's weight on each of `others`. They sum to one.
            mixture: Whether to return the distance to the mixture of `others`. Otherwise it is the
                weighted mean of the squared distances to each.

        Returns:
            The squared distance under each policy, [N, K].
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
        """

    # What follows from them.

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of models and of policies, (N, K).

        Example:
            >>> import jaxdec as jd
            >>> jd.models.bernoulli_bandit([[0.7, 0.3, 0.5], [0.4, 0.6, 0.5]]).shape
            (2, 3)
        """
        return _policy_values.eval_shape(self).shape

    def __len__(self) -> int:
        return self.shape[0]

    @property
    @follows_user_code
    def values(self) -> Float[np.ndarray, "models policies"]:
        """Each policy's expected total reward under each model, as a float64 NumPy array [N, K].

        It is computed each time that it is read. Values lie in [0, 1], and `unscale` turns them
        into your units. They are exact, except in a Monte Carlo family such as nonlinear control.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> models.values.tolist()
            [[0.7, 0.3], [0.4, 0.6]]
        """
        checks.memory("values", 8 * math.prod(self.shape), "Build a class of fewer models.")
        with double_precision():
            return np.array(_policy_values(self), np.float64)

    def take(self, indices: Int[Tensor, " taken"]) -> Self:
        """Returns the class of some of these models. It works inside JAX transformations.

        Args:
            indices: An array of the models' numbers. One out of range is clipped to the range.

        Returns:
            A class of the same family and policies. Its arrays are JAX's, so they are float32
            unless float64 is enabled.

        Example:
            >>> import jaxdec as jd
            >>> import numpy as np
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> models.take(np.array([1])).values.round(2).tolist()
            [[0.4, 0.6]]
        """
        return map_unshared(lambda array: jnp.take(array, indices, axis=0, mode="clip"), self)

    def named(
        self,
        model_names: Iterable[object] | None = None,
        policy_names: Iterable[object] | None = None,
    ) -> Self:
        """Returns a copy with these names for its models and policies.

        Args:
            model_names: A name for each model. None removes the models' names.
            policy_names: A name for each policy. None removes the policies' names.

        Returns:
            The same class, whose names are strings.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> models.named(policy_names=["left", "right"]).policy_names
            ('left', 'right')
        """
        size, policies = self.shape
        return self.replace(
            model_names=checked_names("model_names", model_names, size),
            policy_names=checked_names("policy_names", policy_names, policies),
        )

    # What a family may say of itself.

    def structure(self) -> Structure:
        """Returns what a round consists of. By default it shows a reward."""
        return Structure((self,), shows_reward_alone=self.matches_bernoulli_bandit("rl"))

    @fact
    def facts(self) -> Facts:
        """Returns what the family can prove of its rounds, which by default is nothing."""
        return Facts()

    @fact
    def matches_bernoulli_bandit(self, divergence: str) -> bool:
        """A fact: whether `divergence` equals that of `bernoulli_bandit(self.values)`.

        For "rl" that is the squared difference of the values, as in every bandit. For "hellinger"
        it is the distance between coins with those means. A large class is then evaluated a chunk
        of models at a time, and `squared_terms` and `value_divergence_constant` follow.
        """
        return False

    @fact
    def squared_terms(self, divergence: str) -> list[SquaredTerm] | None:
        """A fact: `divergence` as a sum of squares, which lets many seeds share one table."""
        if not self.matches_bernoulli_bandit(divergence):
            return None
        means = self.policy_values()
        if divergence == "rl":
            return [SquaredTerm(means[..., None])]
        return [SquaredTerm(root(jnp.stack([means, 1 - means], axis=-1)), rooted=True)]

    @fact
    def linear_form(
        self,
    ) -> tuple[Float[Array, "models dimensions"], Float[Array, "policies dimensions"]] | None:
        """A fact: parameters and features whose products, clipped to [0, 1], are the values.

        A streamed class that has them is searched without computing its values at all.
        """
        return None

    @fact
    def value_divergence_constant(self, divergence: str) -> float:
        """A fact: a c for which two models' values differ by at most `sqrt(c * divergence)`.

        It must hold under every policy, and between a model and a mixture too. It unlocks the
        bound "rank of the values" of `worst_case_dec`. It is infinite if none is known.
        """
        return 1 if self.matches_bernoulli_bandit(divergence) else math.inf

    @fact
    def l1_divergence_constant(self, divergence: str) -> float:
        """A fact: a c for which `l1_divergence` is at most `sqrt(c * divergence)`, or infinity.

        It unlocks the bound "number of policies" for model estimation.
        """
        return math.inf

    def reward_variance_proxy(self) -> float | None:
        """Returns the sub-Gaussian variance proxy of a reward given the observation, or None.

        It unlocks `jd.Runs.regret_bound` (Theorem C.1 of Chen, Mei and Bai) and the misfit test.
        A rule that reads `View.noise` calls it inside JAX.
        """
        return None

    def squared_reward_diameter(self) -> float:
        """Returns a bound on the squared distance between two models' vectors of mean rewards."""
        return 2

    def guarantee_obstacle(self) -> str | None:
        """Returns why `regret_bound` does not apply to this class, or None if it does."""
        return None

    def replicates(self) -> list[Self]:
        """Returns the class as estimated from each equal batch of samples, or [] if exact."""
        return []

    def value_roundings(self) -> int:
        """Returns how many roundings a value may carry. With too few, a bracket may be false."""
        return 64

    def divergence_roundings(self, divergence: object) -> jax.typing.ArrayLike:
        """Returns how many roundings the root of `divergence` between two models may carry."""
        return 64

    def working_bytes(self) -> int:
        """Estimates the bytes that one solve holds, by default three float64 tables [N, K]."""
        return 3 * 8 * math.prod(self.shape)

    # Optional methods.

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        """Returns the error that model estimation measures, between each pair of models.

        It is the total variation between the observations, plus the expected L1 distance between
        the mean rewards (eq. 12 of Chen, Mei and Bai). It may be an upper bound, if
        `l1_lower_bound` gives a lower one.

        Args:
            others: Models of the same family, with the same policies.

        Returns:
            The error under each policy, [N, len(others), K].

        Raises:
            ValueError: If the family does not define it.
        """
        raise ValueError(
            f"Model estimation needs l1_divergence, which {type(self).__name__} does not define."
        )

    def l1_lower_bound(self, others: Self) -> Float[Array, "models others policies"] | None:
        """Returns a lower bound to go with an `l1_divergence` that is an upper bound, or None."""
        return None

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        """Returns the law of all that a round shows, rewards included. It runs outside JAX.

        Returns:
            Probabilities [N, K, O] that sum to one over the last axis.

        Raises:
            ValueError: If the family does not list its observations, or has too many.
        """
        raise UnlistedError(f"a {type(self).__name__} does not define observation_laws")

    def traced_laws(self) -> Float[Array, "models policies observations"]:
        """Returns `observation_laws` inside JAX transformations. It may list more observations."""
        return jnp.asarray(self.observation_laws())

    def enumerated(self) -> Self:
        """Returns this class with its observations listed, if they are few. It runs outside JAX.

        The top-level functions call it themselves. In `jd.pure`, call it on a class of MDPs before
        model estimation, a mixture reference, or differentiating Dig-DEC.
        """
        return self

    @fact
    def kl_from_blend(
        self, weights: Float[np.ndarray, " models"]
    ) -> Float[np.ndarray, "models policies"]:
        r"""Returns the KL divergence from a blend of the models to each one. It runs outside JAX.

        It compares the laws of all that a round shows, rewards included. The blend :math:`R` is
        the normalised geometric mean, which has the least weighted divergence to the models:

        .. math:: R(o \mid \pi) \propto \prod_M M(o \mid \pi)^{w_M}.

        Where the weighted models share no outcome, it is their mixture. An MDP blends each of its
        tables by itself. A family of your own may blend in any way, provided that all the weight on
        one model gives that model.

        Args:
            weights: A weight for each model, as a NumPy array that sums to one.

        Returns:
            :math:`\mathrm{KL}(R(\pi) \,\|\, M(\pi))` in nats, as a float64 array [N, K]. It is
            infinite where the blend can show something that the model rules out.

        Raises:
            ValueError: If the family neither overrides this method nor lists its observations.
        """
        laws = current_laws(self)
        return kl(blend(laws, weights), laws)

    @fact
    def free_model(self) -> FreeModel | None:
        """Returns the events of a round that the misfit test forecasts, or None for no test.

        By default these are the rewards, if `reward_variance_proxy` bounds their noise. A subclass
        that overrides `log_likelihood` must state that bound again. The result's type is private.
        """
        kind = type(self)
        owner = next(base for base in kind.__mro__ if "reward_variance_proxy" in vars(base))
        if overrides(kind, owner, ["log_likelihood"]):
            return None
        if not (variance := self.reward_variance_proxy()) or not (count := _reward_count(self)):
            return None
        return FreeModel((Normal(self.shape[1] * count, math.sqrt(variance)),), reward_events)

    def optimistic_log_likelihood(
        self, policy: Int[Array, ""], observation: PyTree
    ) -> Float[Array, " models"]:
        """Returns what Tempered Aggregation, MOPS and OMLE use as `observation_log_likelihood`.

        In a cover, it must be at least that of every model for which a listed one stands.
        """
        return self.observation_log_likelihood(policy, observation)

    def draw_noise(self, key: PRNGKeyArray) -> PyTree:
        """Returns the `noise` that `sample` gets, which by default is the round's key itself.

        Runs draw many rounds' noise at once, so drawing it here is faster than in `sample`.
        """
        return key

    def prepare(self) -> "ModelClass":
        """Returns an equivalent class, as JAX arrays, in the form that is fastest to query.

        A run calls it once, before its rounds. A small linear bandit becomes a table of means.
        """
        return jax.tree.map(jnp.asarray, self)

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        """Validates what an `Agent` is told about a round. It runs outside JAX.

        Args:
            policy: The number of the policy that was played.
            observation: The observation as the user gave it, or None.
            reward: The reward as the user gave it, or None.

        Returns:
            The feedback as arrays, in the form that `sample` returns.

        Raises:
            ValueError: If the feedback does not have the form that this family shows.
        """
        return Feedback(jax.tree.map(np.asarray, observation), checks.array("reward", reward))

    def mismatch(self, other: "ModelClass") -> str | None:
        """Returns why another class, such as a run's truth, cannot be compared with this, if so."""
        if type(other) is not type(self):
            return f"it is a {type(other).__name__}, not a {type(self).__name__}"
        return None

    def align(self, truth: "ModelClass") -> "ModelClass":
        """Returns a truth from outside the class, under this class's policies and reward scale."""
        return truth

    def policy_list(self) -> Float[np.ndarray, "policies ..."] | None:
        """Returns the policies' action probabilities, such as [K, H, S, A] for MDPs, if any."""
        return None

    def reward_scale(self) -> float:
        """Returns what a difference of 1 between two values is worth in your reward units.

        Multiply a regret by it to get your units. It is 1 unless the rewards were rescaled.
        """
        return 1

    def unscale(self, values: ArrayLike) -> Float[np.ndarray, "..."]:
        """Turns policy values from the class's scale, [0, 1], into your reward units.

        It adds back any shift. For a difference of values, such as a regret, use `reward_scale`.

        Args:
            values: Values on the class's scale, of any shape.

        Returns:
            A float64 array of the same shape.

        Example:
            >>> import jaxdec as jd
            >>> tigers = jd.models.tiger(3, accuracies=[0.85])
            >>> round(float(tigers.unscale(tigers.values).max()), 2)
            2.72
        """
        return np.asarray(values, np.float64)


class NoShownReward(ModelClass):
    """A round shows only its observation, so D_RL is the squared Hellinger distance."""

    def rl_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        return self.hellinger_divergence(others, weights, mixture=mixture)

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        return self.observation_log_likelihood(policy, feedback.observation)


def current_laws(models: ModelClass) -> Float[np.ndarray, "models policies observations"]:
    """Returns `observation_laws`, and refuses laws inherited from before a likelihood changed."""
    kind = type(models)
    lister = next(base for base in kind.__mro__ if "observation_laws" in vars(base))
    for name in ("log_likelihood", "observation_log_likelihood"):
        if lister is not ModelClass and overrides(kind, lister, [name]):
            raise UnlistedError(f"a {kind.__name__} overrides {name} and not observation_laws")
    return np.asarray(models.observation_laws(), np.float64)


def reward_events(models: ModelClass, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events]:
    """Returns a round's rewards, with a cell for each policy and position among the rewards."""
    means = models.mean_rewards(policy, feedback.observation)
    count = math.prod(means.shape[1:])
    return (Events.of(policy * count + jnp.arange(count), feedback.reward, means),)


def _reward_count(models: ModelClass) -> int:
    """Returns how many rewards a round shows, or zero if the family does not give their means."""

    def means(key: PRNGKeyArray) -> Float[Array, "models ..."]:
        first = jnp.int32(0)
        return models.mean_rewards(first, models.sample(first, first, models.draw_noise(key))[0])

    try:
        shape = jax.eval_shape(lambda: means(jax.random.key(0))).shape
    except NotImplementedError:
        # An agent needs no `sample`, and some learners need no `mean_rewards`.
        return 0
    return math.prod(shape[1:]) if shape[:1] == (len(models),) else 0


@jax.jit
def _policy_values(models: ModelClass) -> Float[Array, "models policies"]:
    return models.policy_values()
