"""Episodic tabular MDPs, under a list of Markov policies."""

from dataclasses import field
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, draw_index, sparse_sum
from jaxdec.core.devices import double_precision
from jaxdec.core.struct import SHARED, STATIC
from jaxdec.models import planning, recursions
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.chunks import map_chunks
from jaxdec.models.distances import (
    bernoulli_hellinger,
    bernoulli_log_likelihood,
    hellinger_terms,
    root,
    square_distance,
)
from jaxdec.models.episodes import checked_episode
from jaxdec.models.observations import episode_laws
from jaxdec.models.recursions import at_step
from jaxdec.models.reward_scale import Scale, require_unit_totals
from jaxdec.models.trajectories import MOST_TRAJECTORIES, Trajectory, list_trajectories


class TabularMDP(ModelClass):
    """An episode shows its `Trajectory`, and a Bernoulli reward at each step.

    Attributes:
        transitions: [N, H - 1, S, A, S], or [N, 1, S, A, S] if stationary.
        initial: [N, S].
        rewards: Means [N, H, S, A], or [N, 1, S, A] if stationary, or None.
        policies: [K, H, S, A].
        scale: What leads back to the user's reward units.
        extendable: Whether a goal may add to `policies`, which the user did not fix.
        trajectories: What `enumerated` found.
    """

    transitions: Any
    initial: Any
    rewards: Any
    policies: Any = field(metadata=SHARED)
    scale: Scale = field(default=Scale(), kw_only=True, metadata=SHARED)
    extendable: bool = field(default=False, kw_only=True, metadata=STATIC)
    trajectories: Trajectory | None = field(default=None, kw_only=True, metadata=SHARED)

    pairwise: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.initial.shape[0], self.policies.shape[0]

    @property
    def horizon(self) -> int:
        return self.policies.shape[1]

    @property
    def occupancies(self) -> np.ndarray:
        """[N, K, H, S, A]: the chance of each state and action at each step, on request."""
        checks.memory("occupancies", 16 * len(self) * self.policies.size, "Use fewer models.")
        with double_precision():
            return np.array(jax.jit(recursions.occupancies)(*self.dynamics()))

    def dynamics(self) -> tuple[Array, Array, Array]:
        """The transitions, initial laws and policies, as JAX arrays of one dtype."""
        transitions = as_float(self.transitions)
        like = partial(jnp.asarray, dtype=transitions.dtype)
        return transitions, like(self.initial), like(self.policies)

    def policy_values(self) -> Array:
        if self.rewards is None:
            return jnp.zeros(self.shape, as_float(self.transitions).dtype)
        return self._expected_total(as_float(self.rewards))

    def rl_divergence(self, others: Self, weights: Array, *, mixture: bool) -> Array:
        if mixture:
            seen = self._to_mixture(others, weights)
        else:
            seen = self._mean_hellinger(others, weights, rewards=False)
        if self.rewards is None:
            return seen
        errors = square_distance(as_float(self.rewards), as_float(others.rewards), weights, mixture)
        return seen + self._expected_total(errors)

    def hellinger_divergence(self, others: Self, weights: Array, *, mixture: bool) -> Array:
        if self.rewards is None:
            return self.rl_divergence(others, weights, mixture=mixture)
        if mixture:
            return self._to_mixture(others, weights, rewards=True)
        return self._mean_hellinger(others, weights, rewards=True)

    def l1_divergence(self, others: Self) -> Array:
        if others.trajectories is None:
            return self._l1_divergence(others, partial(_variation_bound, True))
        return self._l1_divergence(others, _total_variation)

    def l1_lower_bound(self, others: Self) -> Array | None:
        if others.trajectories is None:
            return self._l1_divergence(others, partial(_variation_bound, False))
        return None

    def observation_log_likelihood(self, policy: Array, observation: Trajectory) -> Array:
        states, actions = observation
        chosen = self.dynamics()[2][policy, np.arange(self.horizon), states, actions]
        return jnp.log(self._moves(observation)).sum(axis=-1) + jnp.log(chosen).sum()

    def mean_rewards(self, policy: Any, observation: Trajectory) -> Array:
        states, actions = observation
        if self.rewards is None:
            return jnp.zeros((len(self), *states.shape[:-1], 0), as_float(self.initial).dtype)
        steps = np.minimum(np.arange(self.horizon), self.rewards.shape[1] - 1)
        return as_float(self.rewards)[:, steps, states, actions]

    def log_likelihood(self, policy: Array, feedback: Feedback) -> Array:
        observation, reward = feedback
        paid = bernoulli_log_likelihood(self.mean_rewards(policy, observation), reward)
        return self.observation_log_likelihood(policy, observation) + paid.sum(axis=-1)

    def draw_noise(self, key: Array) -> Array:
        return jax.random.uniform(key, (self.horizon, 3))

    def sample(self, model: Array, policy: Array, noise: Array) -> Feedback:
        transitions, initial, policies = self.dynamics()

        def move(law: Array, step: Array) -> tuple[Array, Trajectory]:
            state = draw_index(law, noise[step, 0])
            action = draw_index(policies[policy, step, state], noise[step, 1])
            table = jnp.minimum(step, transitions.shape[1] - 1)
            return transitions[model, table, state, action], Trajectory(state, action)

        _, trajectory = jax.lax.scan(move, initial[model], jnp.arange(self.horizon))
        means = self.mean_rewards(policy, trajectory)[model]
        return Feedback(trajectory, (noise[: len(means), 2] < means).astype(means.dtype))

    def chances(self, trajectories: Trajectory) -> Array:
        """[N, T]: each model's factor in the probability of each trajectory."""
        return self._moves(trajectories).prod(axis=-1)

    def choices(self, trajectories: Trajectory) -> Array:
        """[K, T]: each policy's factor in that probability."""
        policies, (states, actions) = self.dynamics()[2], map(jnp.asarray, trajectories)

        def multiply(product: Array, step: Array) -> tuple[Array, None]:
            return product * policies[:, step, states[:, step], actions[:, step]], None

        ones = jnp.ones((len(policies), len(states)), policies.dtype)
        return jax.lax.scan(multiply, ones, jnp.arange(self.horizon))[0]

    def enumerated(self, most: int = MOST_TRAJECTORIES) -> Self:
        found = list_trajectories(self.transitions, self.initial, self.policies, most)
        return self.replace(trajectories=found)

    def observation_laws(self) -> np.ndarray:
        return episode_laws(self.transitions, self.initial, self.rewards, self.policies)

    def value_roundings(self) -> int:
        listed = 0 if self.trajectories is None else self.trajectories.states.shape[0]
        return 16 + self.horizon * (sum(self.policies.shape[2:]) + 8) + listed

    def divergence_roundings(self, divergence: object) -> int:
        return self.value_roundings()

    def working_bytes(self) -> int:
        count, _, states, actions = self.policies.shape
        return super().working_bytes() + 2 * 8 * len(self) * states * actions * (count + states)

    def reward_variance_proxy(self) -> float:
        return 0.25

    def squared_reward_diameter(self) -> float:
        if np.ptp(self.rewards, axis=0).max() == 0:
            return 2
        # Along the truth's trajectory, another model's rewards may total more than 1.
        anywhere = (
            np.broadcast_to(table.max(axis=0), table.shape)
            for table in (self.transitions, self.initial)
        )
        totals = planning.largest_totals(next(anywhere), next(anywhere), self.rewards, self.horizon)
        return max(2, 1 + totals.max())

    def missing_rewards(self) -> str | None:
        return "it has no rewards. Pass rewards to tabular_mdp" if self.rewards is None else None

    def policy_list(self) -> np.ndarray:
        return np.asarray(self.policies)

    def reward_scale(self) -> float:
        return float(self.scale.unit)

    def unscale(self, values: Any) -> np.ndarray:
        return self.scale.unit * super().unscale(values) + self.horizon * self.scale.offset

    def checked_feedback(self, policy: int, observation: Any, reward: Any) -> Feedback:
        scale = None if self.rewards is None else self.scale
        return checked_episode(self.policies[policy], scale, observation, reward)

    def mismatch(self, other: ModelClass) -> str | None:
        if not isinstance(other, TabularMDP):
            return super().mismatch(other)
        own, theirs = self.policies.shape[1:], other.policies.shape[1:]
        if own != theirs:
            return f"its steps, states and actions are {theirs}, not {own}"
        return "it has no rewards" if other.rewards is None and self.rewards is not None else None

    def align(self, truth: ModelClass) -> ModelClass:
        assert isinstance(truth, TabularMDP)
        rewards = None
        if self.rewards is not None:
            given = truth.scale.offset + truth.scale.unit * truth.rewards
            scaled = (given - self.scale.offset) / self.scale.unit
            scaled = np.where(np.abs(scaled) < 1e-12, 0, scaled)
            try:
                require_unit_totals("its", scaled, truth.transitions, truth.initial, self.horizon)
            except ValueError:
                raise ValueError(
                    "truth has rewards or totals outside [0, 1] on the class's reward scale. Scale "
                    "the rewards of both yourself, by one factor."
                ) from None
            rewards = np.clip(scaled, 0, 1)
        shared = {"policies": self.policies, "scale": self.scale, "extendable": False}
        return truth.replace(rewards=rewards, **shared)

    def _expected_total(self, gains: Array) -> Array:
        transitions, initial, policies = self.dynamics()
        return recursions.expected_total(
            lambda step: (at_step(gains, step), at_step(transitions, step)), initial, policies
        )

    def _moves(self, trajectory: Trajectory) -> Array:
        """[N, ..., H]: the chance of each state, given the state and action before it."""
        (states, actions), (transitions, initial, _) = trajectory, self.dynamics()
        steps = np.minimum(np.arange(self.horizon - 1), transitions.shape[1] - 1)
        later = transitions[:, steps, states[..., :-1], actions[..., :-1], states[..., 1:]]
        return jnp.concatenate([initial[:, states[..., :1]], later], axis=-1)

    def _mean_hellinger(self, others: Self, weights: Array, *, rewards: bool) -> Array:
        term = partial(_hellinger_to, rewards)
        return map_chunks(lambda part: sparse_sum(term, (part, others), weights), self)

    def _to_mixture(self, others: Self, weights: Array, *, rewards: bool = False) -> Array:
        """The squared Hellinger distance to a mixture, which is not Markov."""
        if (listed := others.trajectories) is None:
            raise ValueError(
                f"mixture=True lists an MDP class's trajectories, and there must be at most "
                f"{MOST_TRAJECTORIES:,}, or fewer for a large class. Use mixture=False. In the "
                "pure layer, call models.enumerated() first."
            )
        own, theirs = self.chances(listed)[..., None], others.chances(listed)[..., None]
        if rewards:
            outcomes = 2.0**self.horizon * len(listed.states) * (len(self) + len(others))
            checks.memory("Listing the rewards too", 32 * outcomes, "Use divergence='rl'.")
            own = own * _reward_laws(self.mean_rewards(None, listed))
            theirs = theirs * _reward_laws(others.mean_rewards(None, listed))
        terms = hellinger_terms(own, theirs, weights, mixture=True).sum(axis=-1)
        return dot(terms, self.choices(listed).T)

    def _l1_divergence(self, others: Self, variation: Any) -> Array:
        to = variation(self, others)

        def to_one(index: Array) -> Array:
            if self.rewards is None:
                return to(index)
            errors = jnp.abs(as_float(self.rewards) - as_float(others.rewards)[index])
            return to(index) + self._expected_total(errors)

        return jax.lax.map(to_one, jnp.arange(len(others))).transpose(1, 0, 2)


def trajectory_hellinger(models: TabularMDP, other: TabularMDP, rewards: bool = False) -> Array:
    """[N, K]: the squared Hellinger distance to the one model `other`.

    It is summed from non-negative terms. Two minus twice the affinity would lose close models.
    """
    (transitions, initial, policies), (their_moves, their_start, _) = (
        models.dynamics(),
        other.dynamics(),
    )

    def terms(step: Array) -> tuple[Array, Array]:
        own, theirs = root(at_step(transitions, step)), root(at_step(their_moves, step))
        gains = jnp.where(step + 1 < models.horizon, ((own - theirs) ** 2).sum(axis=-1), 0)
        if not rewards:
            return gains, own * theirs
        paid = bernoulli_hellinger(*(at_step(as_float(m.rewards), step) for m in (models, other)))
        return paid + (1 - paid / 2) * gains, (1 - paid[..., None] / 2) * own * theirs

    own, theirs = root(initial), root(their_start)
    first = ((own - theirs) ** 2).sum(axis=-1, keepdims=True)
    return first + recursions.expected_total(terms, own * theirs, policies)


def _hellinger_to(rewards: bool, classes: tuple[TabularMDP, TabularMDP], index: Array) -> Array:
    return trajectory_hellinger(classes[0], classes[1].take(index[None]), rewards)


def _total_variation(models: TabularMDP, others: TabularMDP) -> Any:
    """The excess of the other model, all of whose trajectories are listed."""
    assert others.trajectories is not None
    own, theirs = models.chances(others.trajectories), others.chances(others.trajectories)
    choices = others.choices(others.trajectories).T
    return lambda index: dot(jnp.maximum(theirs[index] - own, 0), choices)


def _variation_bound(upper: bool, models: TabularMDP, others: TabularMDP) -> Any:
    """Le Cam's bounds on total variation: H^2 / 2 and H sqrt(1 - H^2 / 4)."""

    def bound(index: Array) -> Array:
        squared = _hellinger_to(False, (models, others), index)
        return root(squared * (1 - squared / 4)) if upper else squared / 2

    return bound


def _reward_laws(means: Array) -> Array:
    """[..., 2^H]: the chance of each vector of rewards."""
    bits = np.arange(2 ** means.shape[-1])[:, None] >> np.arange(means.shape[-1]) & 1
    return jnp.where(bits, means[..., None, :], 1 - means[..., None, :]).prod(axis=-1)
