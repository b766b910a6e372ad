"""What MDPs and partially observed processes share: episodes of finite states and actions."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot
from jaxdec.core.struct import SHARED, STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import bernoulli_log_likelihood, hellinger_terms, square_distance
from jaxdec.models.episodic.availability import Mask, filled
from jaxdec.models.episodic.planning import Planner
from jaxdec.models.episodic.reward_scale import Scale, checked_rewards, require_unit_totals
from jaxdec.models.episodic.trajectories import MAX_TRAJECTORIES, Trajectory, checked_trajectory
from jaxdec.models.facts import depends_on, overrides
from jaxdec.models.misfit.laws import Bernoulli, Events
from jaxdec.models.records import Facts, Feedback, Structure

# All that the values and divergences are computed from.
_DEFINITIONS = (
    *("policy_values", "rl_divergence", "hellinger_divergence", "mean_hellinger", "mean_rewards"),
    *("expected_total", "values_for", "chances", "choices", "dynamics", "planner"),
)


class Episodic(ModelClass):
    """An episode shows its `Trajectory`, and a Bernoulli reward at each step.

    Attributes:
        rewards: The mean rewards, with one step if they are stationary, or None.
        policies: Each listed policy's action probabilities.
        scale: The map from `rewards` back to the user's units.
        extendable: Whether a goal may add to `policies`, which the user did not fix.
        trajectories: The trajectories that `enumerated` listed, or None.
        available: Which actions can be taken, [H or 1, S, A], or None if all can. In the other
            tables, an unavailable action is a copy of an available one.
    """

    rewards: Float[Tensor, " models #steps states actions"] | None
    policies: Float[Tensor, "policies ... actions"] = field(metadata=SHARED)
    scale: Scale = field(default=Scale(), kw_only=True, metadata=SHARED)
    extendable: bool = field(default=False, kw_only=True, metadata=STATIC)
    trajectories: Trajectory | None = field(default=None, kw_only=True, metadata=SHARED)
    available: Mask = field(default=None, kw_only=True, metadata=SHARED)

    pairwise: ClassVar[bool] = True

    @property
    @abstractmethod
    def layout(self) -> tuple[int, int, int]:
        """The numbers of steps, states and actions."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype:
        """The floating-point type in which the class computes."""

    @abstractmethod
    def planner(self) -> Planner:
        """Returns the planner for these models' dynamics. It runs outside JAX."""

    @abstractmethod
    def expected_total(
        self, gains: Float[Array, " models #steps states actions"]
    ) -> Float[Array, "models policies"]:
        """Returns the expected sum of `gains` over an episode."""

    @abstractmethod
    def values_for(
        self, rewards: Float[Array, " rewards #steps states actions"]
    ) -> Float[Array, "models rewards policies"]:
        """Returns each policy's value under each model, for each of these tables of rewards."""

    @abstractmethod
    def mean_hellinger(
        self, others: Self, weights: Float[Array, " others"], *, rewards: bool
    ) -> Float[Array, "models policies"]:
        """Returns the mean squared Hellinger distance between episodes, with rewards if asked."""

    @abstractmethod
    def chances(self, trajectories: Trajectory) -> Float[Array, "models trajectories"]:
        """Returns each model's factor in the probability of each trajectory."""

    @abstractmethod
    def choices(self, trajectories: Trajectory) -> Float[Array, "policies trajectories"]:
        """Returns each policy's factor in the probability of each trajectory."""

    @abstractmethod
    def positions(self, trajectory: Trajectory) -> tuple[Int[Tensor, "*batch steps"], ...]:
        """Returns the indices, in a policy's table, of each of a trajectory's actions."""

    @abstractmethod
    def enumerated(self, most: int = MAX_TRAJECTORIES) -> Self: ...

    @abstractmethod
    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]: ...

    @abstractmethod
    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]: ...

    @depends_on(*_DEFINITIONS)
    def facts(self) -> Facts:
        shows_rewards = not overrides(type(self), Episodic, ["observation_laws"])
        return Facts(self.horizon if shows_rewards else math.inf, has_standard_divergences=True)

    @depends_on(*_DEFINITIONS)
    def value_divergence_constant(self, divergence: str) -> float:
        """Returns the constant of Lemma A.7 of Chen, Mei and Bai."""
        if divergence == "hellinger" or self.rewards is None:
            return self.horizon**2
        # Along one model's trajectory, another's rewards may total more than 1.
        return self.horizon + _largest_total(self) ** 2

    @depends_on(*_DEFINITIONS, "l1_divergence")
    def l1_divergence_constant(self, divergence: str) -> float:
        return 1 + self.horizon * (self.rewards is not None) if divergence == "rl" else math.inf

    @property
    def horizon(self) -> int:
        """The number of steps in an episode."""
        return self.layout[0]

    def with_policies(self, policies: Float[Tensor, "policies ... actions"]) -> Self:
        """Returns these models under another list of policies, which no goal may extend."""
        return self.replace(policies=policies, extendable=False)

    def restricted(self, available: Bool[np.ndarray, "#steps states actions"]) -> Self:
        """Returns these models with fewer actions available. The policies stay as they are."""
        rewards = None if self.rewards is None else filled(np.asarray(self.rewards), available)
        return self.replace(rewards=rewards, available=available)

    def policy_values(self) -> Float[Array, "models policies"]:
        if self.rewards is None:
            return jnp.zeros(self.shape, self.dtype)
        return self.expected_total(reward_table(self))

    def rl_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        distance = self._to_mixture if mixture else self.mean_hellinger
        seen = distance(others, weights, rewards=False)
        if self.rewards is None:
            return seen
        return seen + reward_errors(self, others, weights, mixture=mixture)

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        distance = self._to_mixture if mixture else self.mean_hellinger
        return distance(others, weights, rewards=self.rewards is not None)

    def _listed_l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        """Sums the other model's excess probability over its trajectories, which are listed."""
        assert others.trajectories is not None
        chances = self.chances(others.trajectories)
        other_chances = others.chances(others.trajectories)
        choices = others.choices(others.trajectories).T
        return self._l1_divergence(
            others, lambda i: dot(jnp.maximum(other_chances[i] - chances, 0), choices)
        )

    def mean_rewards(
        self, policy: Int[Array, ""] | None, observation: Trajectory
    ) -> Float[Array, " models *batch steps"]:
        states, actions = observation
        if self.rewards is None:
            return jnp.zeros((len(self), *states.shape[:-1], 0), self.dtype)
        steps = np.minimum(np.arange(self.horizon), self.rewards.shape[1] - 1)
        return reward_table(self)[:, steps, states, actions]

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        observation, reward = feedback
        paid = bernoulli_log_likelihood(self.mean_rewards(policy, observation), reward)
        return self.observation_log_likelihood(policy, observation) + paid.sum(axis=-1)

    def traced_laws(self) -> Float[Array, "models policies observations"]:
        laws, means = self._trajectory_laws()
        size = 8.0 * laws.size * 2.0**self.horizon
        checks.memory("Every episode under every policy", 32 * size, "Use divergence='kl_only'.")
        return (laws[..., None] * _reward_laws(means)[:, None]).reshape(*self.shape, -1)

    def _trajectory_laws(
        self,
    ) -> tuple[
        Float[Array, "models policies trajectories"], Float[Array, "models trajectories steps"]
    ]:
        """Returns each listed trajectory's probability, and its mean rewards."""
        if (listed := self.trajectories) is None:
            raise ValueError(
                "models has no list of trajectories. Call enumerated() on it, outside any "
                f"transformation. It lists at most {MAX_TRAJECTORIES:,}."
            )
        return self.chances(listed)[:, None] * self.choices(listed), self.mean_rewards(None, listed)

    def divergence_roundings(self, divergence: object) -> int:
        return self.value_roundings()

    def reward_variance_proxy(self) -> float:
        return 0.25

    def squared_reward_diameter(self) -> float:
        if np.ptp(np.asarray(self.rewards), axis=0).max() == 0:
            return 2
        # Along the truth's trajectory, another model's rewards may total more than 1.
        return max(2, 1 + _largest_total(self))

    def structure(self) -> Structure:
        missing = "it has no rewards. Build it with rewards" if self.rewards is None else None
        return super().structure()._replace(missing_rewards=missing, missing_values=missing)

    def policy_list(self) -> Float[np.ndarray, "policies ..."]:
        return np.asarray(self.policies)

    def reward_scale(self) -> float:
        return float(self.scale.unit)

    def unscale(self, values: ArrayLike) -> Float[np.ndarray, "..."]:
        return self.scale.unit * super().unscale(values) + self.horizon * self.scale.offset

    def checked_trajectory(self, name: str, policy: int, observation: object) -> Trajectory:
        """Returns a user's episode as a `Trajectory`, if this policy could have played it."""
        trajectory = checked_trajectory(name, self.layout, observation)
        followed = np.asarray(self.policies)[policy][self.positions(trajectory)] > 0
        rule = "the policy never takes it there"
        checks.entries(f"{name}'s actions", np.asarray(trajectory.actions), followed, rule)
        return trajectory

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        trajectory = self.checked_trajectory("observation", policy, observation)
        if self.rewards is None:
            return Feedback(trajectory, np.zeros(0))
        return Feedback(trajectory, checked_rewards("reward", self.scale, self.horizon, reward))

    def mismatch(self, other: ModelClass) -> str | None:
        if not isinstance(other, Episodic) or other.policies.ndim != self.policies.ndim:
            return super().mismatch(other)
        if other.structure().has_unbounded_values:
            return "it pays in its own units, which needs unknown_mdp as models"
        return self._layout_mismatch(other)

    def _layout_mismatch(self, other: "Episodic") -> str | None:
        if self.layout != other.layout:
            return f"its steps, states and actions are {other.layout}, not {self.layout}"
        allowed = True if self.available is None else self.available
        if other.available is not None and np.any(allowed & ~other.available):
            return "some actions that are available in the class are not available in it"
        return "it has no rewards" if other.rewards is None and self.rewards is not None else None

    def align(self, truth: ModelClass) -> "Episodic":
        assert isinstance(truth, Episodic)
        if self.available is not None:
            truth = truth.restricted(self.available)
        rewards = None
        if self.rewards is not None:
            assert truth.rewards is not None
            given = truth.scale.offset + truth.scale.unit * truth.rewards
            scaled = (given - self.scale.offset) / self.scale.unit
            shifts = abs(self.scale.offset) + abs(truth.scale.offset)
            rounding = 8 * np.finfo(float).eps * shifts / self.scale.unit
            scaled = np.where(np.abs(scaled) <= rounding, 0, scaled)
            try:
                require_unit_totals("its", scaled - rounding * (scaled > 0), truth.planner())
            except ValueError:
                raise ValueError(
                    "truth has rewards or totals outside [0, 1] on the class's reward scale. Scale "
                    "the rewards of both yourself, by one factor."
                ) from None
            rewards = np.clip(scaled, 0, 1)
        return truth.replace(rewards=rewards, scale=self.scale).with_policies(self.policies)

    def _to_mixture(
        self, others: Self, weights: Float[Array, " others"], *, rewards: bool
    ) -> Float[Array, "models policies"]:
        """Returns the squared Hellinger distance to a mixture, which is not Markov."""
        if (listed := others.trajectories) is None:
            raise ValueError(
                f"mixture=True lists an MDP class's trajectories, and there must be at most "
                f"{MAX_TRAJECTORIES:,}, or fewer for a large class. Use mixture=False. In the "
                "pure layer, call models.enumerated() first."
            )
        laws, other_laws = self.chances(listed)[..., None], others.chances(listed)[..., None]
        if rewards:
            outcomes = 2.0**self.horizon * len(listed.states) * (len(self) + len(others))
            checks.memory("Listing the rewards too", 32 * outcomes, "Use divergence='rl'.")
            laws = laws * _reward_laws(self.mean_rewards(None, listed))
            other_laws = other_laws * _reward_laws(others.mean_rewards(None, listed))
        terms = hellinger_terms(laws, other_laws, weights, mixture=True).sum(axis=-1)
        return dot(terms, self.choices(listed).T)

    def _l1_divergence(
        self,
        others: Self,
        variation_to: Callable[[Int[Array, ""]], Float[Array, "models policies"]],
    ) -> Float[Array, "models others policies"]:
        def to_one(index: Int[Array, ""]) -> Float[Array, "models policies"]:
            if self.rewards is None:
                return variation_to(index)
            errors = jnp.abs(reward_table(self) - reward_table(others)[index])
            return variation_to(index) + self.expected_total(errors)

        return jax.lax.map(to_one, jnp.arange(len(others))).transpose(1, 0, 2)


def reward_table(models: Episodic) -> Float[Array, " models #steps states actions"]:
    """Returns the mean rewards of a class that has them, as a JAX array."""
    assert models.rewards is not None
    return as_float(models.rewards)


def reward_errors(
    models: Episodic, others: Episodic, weights: Float[Array, " others"], *, mixture: bool
) -> Float[Array, "models policies"]:
    """Returns the rewards' part of D_RL, which needs only the reference's mean and variance."""
    errors = square_distance(reward_table(models), reward_table(others), weights, mixture)
    return models.expected_total(errors)


def _largest_total(models: Episodic) -> float:
    """Returns the most that any model's mean rewards total along any model's trajectory."""
    return models.planner().pooled().largest_totals(np.asarray(models.rewards)).max()


def _reward_laws(means: Float[Array, "*batch steps"]) -> Float[Array, "*batch outcomes"]:
    """Returns the probability of each of the 2^H vectors of Bernoulli rewards."""
    bits = np.arange(2 ** means.shape[-1])[:, None] >> np.arange(means.shape[-1]) & 1
    return jnp.where(bits, means[..., None, :], 1 - means[..., None, :]).prod(axis=-1)


def step_reward_laws(models: Episodic) -> tuple[Bernoulli, ...]:
    """Returns the misfit test's law of any rewards, with a cell for each entry of their table."""
    return () if models.rewards is None else (Bernoulli(math.prod(models.rewards.shape[1:])),)


def step_reward_events(
    models: Episodic, trajectory: Trajectory, rewards: Float[Array, " steps"]
) -> tuple[Events, ...]:
    """Returns the events of `step_reward_laws`."""
    if models.rewards is None:
        return ()
    (states, actions), (horizon, state_count, action_count) = trajectory, models.layout
    steps = np.minimum(np.arange(horizon), models.rewards.shape[1] - 1)
    cells = (steps * state_count + states) * action_count + actions
    return (Events.of(cells, rewards, models.mean_rewards(None, trajectory)),)
