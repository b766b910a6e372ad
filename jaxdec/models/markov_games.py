"""Markov games, with the divergences of Chen, Mei and Bai, Appendix G."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, sparse_sum, weighted_sum
from jaxdec.core.struct import STATIC
from jaxdec.models.axes import Axes, compact
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.distances import bernoulli_hellinger, bernoulli_log_likelihood
from jaxdec.models.episodes import checked_rewards
from jaxdec.models.generators import counts, generator
from jaxdec.models.mdp import TabularMDP, trajectory_hellinger
from jaxdec.models.reward_scale import checked_scale
from jaxdec.models.tabular import tabular_mdp
from jaxdec.models.trajectories import MOST_TRAJECTORIES, Trajectory, totals_along


class MarkovGame(ModelClass):
    """An episode shows its `Trajectory` of joint actions, and each player's Bernoulli rewards.

    Attributes:
        mdp: The dynamics and the listed joint policies, with no rewards. Joint actions are
            numbered with the last player's innermost.
        rewards: Means [N, m, H or 1, S, joint actions].
        actions: Each player's number of actions.
    """

    mdp: TabularMDP
    rewards: Any
    actions: tuple[int, ...] = field(metadata=STATIC)

    pairwise: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.mdp.shape

    def policy_values(self) -> Array:
        """The mean over the players."""
        return self.mdp.expected_total(as_float(self.rewards).mean(axis=1))

    def rl_divergence(self, others: Self, weights: Array, *, mixture: bool) -> Array:
        """Eq. 80."""
        own, theirs = as_float(self.rewards), as_float(others.rewards)
        if mixture:
            errors = self._worst_player((own - weighted_sum(weights, theirs)) ** 2)
        else:
            errors = sparse_sum(_squared_errors, (self, theirs), weights)
        seen = self.mdp.rl_divergence(others.mdp, weights, mixture=mixture)
        return seen + dot(errors, self._choices())

    def hellinger_divergence(self, others: Self, weights: Array, *, mixture: bool) -> Array:
        if mixture:
            raise ValueError(
                "mixture=True would list every player's rewards. Use divergence='rl' with it."
            )
        return sparse_sum(_hellinger_to, (self, others), weights)

    def l1_divergence(self, others: Self) -> Array:
        """Eq. 81."""
        own, choices = as_float(self.rewards), self._choices()
        errors = jax.lax.map(
            lambda theirs: dot(self._worst_player(jnp.abs(own - theirs)), choices),
            as_float(others.rewards),
        )
        return self.mdp.l1_divergence(others.mdp) + errors.swapaxes(0, 1)

    def observation_log_likelihood(self, policy: Array, observation: Trajectory) -> Array:
        return self.mdp.observation_log_likelihood(policy, observation)

    def mean_rewards(self, policy: Any, observation: Trajectory) -> Array:
        """[N, m, H]. Tempered Aggregation sums over both axes, which is eq. 83."""
        return jnp.stack([own.mean_rewards(policy, observation) for own in self._players()], axis=1)

    def log_likelihood(self, policy: Array, feedback: Feedback) -> Array:
        observation, reward = feedback
        paid = bernoulli_log_likelihood(self.mean_rewards(policy, observation), reward)
        return self.observation_log_likelihood(policy, observation) + paid.sum(axis=(1, 2))

    def draw_noise(self, key: Array) -> Array:
        return jax.random.uniform(key, (self.mdp.horizon, 2 + len(self.actions)))

    def sample(self, model: Array, policy: Array, noise: Array) -> Feedback:
        trajectory = self.mdp.sample(model, policy, noise).observation
        means = self.mean_rewards(policy, trajectory)[model]
        return Feedback(trajectory, (means > noise[:, 2:].T).astype(means.dtype))

    def value_roundings(self) -> int:
        return self.mdp.value_roundings() + 8 * self.mdp.horizon * len(self.actions)

    def divergence_roundings(self, divergence: object) -> int:
        return self.value_roundings()

    def working_bytes(self) -> int:
        listed = len(self) * self._listed.states.shape[0]
        return self.mdp.working_bytes() + 8 * listed * (2 * len(self.actions) + self.mdp.horizon)

    def reward_variance_proxy(self) -> float:
        return 0.25

    def squared_reward_diameter(self) -> float:
        return max(own.squared_reward_diameter() for own in self._players())

    def missing_values(self) -> str:
        return (
            "each of its players has a value of their own. Pass goal=jd.goals.ModelEstimation(), "
            "or call jd.learn_equilibrium"
        )

    def policy_list(self) -> np.ndarray:
        return self.mdp.policy_list().reshape(*self.mdp.policies.shape[:3], *self.actions)

    def reward_scale(self) -> float:
        return self.mdp.reward_scale()

    def unscale(self, values: Any) -> np.ndarray:
        return self.mdp.unscale(values)

    def checked_feedback(self, policy: int, observation: Any, reward: Any) -> Feedback:
        horizon, players = self.mdp.horizon, len(self.actions)
        if not isinstance(observation, tuple | list) or len(observation) != 2:
            raise ValueError("observation must be (states [H], actions [players, H]).")
        taken = checks.integers("observation's actions", observation[1])
        rewards = checks.array("reward", reward)
        for name, table in {"observation's actions": taken, "reward": rewards}.items():
            checks.same_shape(name, table, "[players, H]", np.empty((players, horizon)))
        known = taken < np.array(self.actions)[:, None]
        checks.entries("observation's actions", taken, known, "that player has fewer actions")
        joint = observation[0], np.ravel_multi_index(tuple(taken), self.actions)
        paid = [
            checked_rewards(f"reward[{player}]", self.mdp.scale, horizon, own)
            for player, own in enumerate(rewards)
        ]
        return Feedback(self.mdp.checked_trajectory("observation", policy, joint), np.stack(paid))

    def mismatch(self, other: ModelClass) -> str | None:
        if not isinstance(other, MarkovGame):
            return super().mismatch(other)
        if other.actions != self.actions:
            return f"its players have {other.actions} actions, not {self.actions}"
        return self.mdp.mismatch(other.mdp)

    def align(self, truth: ModelClass) -> ModelClass:
        assert isinstance(truth, MarkovGame)
        pairs = zip(self._players(), truth._players(), strict=True)
        rewards = np.stack([own.align(theirs).rewards for own, theirs in pairs], axis=1)
        return truth.replace(mdp=self.mdp.align(truth.mdp).enumerated(), rewards=rewards)

    @property
    def _listed(self) -> Trajectory:
        if self.mdp.trajectories is None:
            raise ValueError(
                "A game's divergences list its trajectories, and this class has too many: over "
                f"{MOST_TRAJECTORIES:,}, or fewer for a large class. Use fewer steps, states or "
                "actions. jd.equilibrium has no such limit."
            )
        return self.mdp.trajectories

    def _players(self) -> list[TabularMDP]:
        """For each player, the MDP over joint actions that pays that player's rewards."""
        return [self.mdp.replace(rewards=own) for own in self.rewards.swapaxes(0, 1)]

    def _choices(self) -> Array:
        return self.mdp.choices(self._listed).T

    def _worst_player(self, errors: Array) -> Array:
        """[N, T]: the largest summed error along each trajectory, times the model's factor.

        The maximum is inside the expectation, so there is no recursion over the steps.
        """
        return self.mdp.chances(self._listed) * totals_along(errors, self._listed).max(axis=1)


def _squared_errors(tables: tuple[MarkovGame, Array], index: Array) -> Array:
    games, theirs = tables
    return games._worst_player((as_float(games.rewards) - theirs[index]) ** 2)


def _hellinger_to(classes: tuple[MarkovGame, MarkovGame], index: Array) -> Array:
    games, other = classes[0], classes[1].take(index[None])
    paid, *rest = bernoulli_hellinger(as_float(games.rewards), as_float(other.rewards)).swapaxes(
        0, 1
    )
    for own in rest:
        paid = paid + (1 - paid / 2) * own
    return trajectory_hellinger(games.mdp, other.mdp, paid)


def markov_game(
    transitions: ArrayLike | None,
    initial: ArrayLike,
    rewards: ArrayLike,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    model_names: Iterable[Any] | None = None,
    policy_names: Iterable[Any] | None = None,
) -> MarkovGame:
    """Games in which m players act at once. A stationary array leaves out its axis of steps.

    Args:
        transitions: [N, H - 1, S, A1, ..., Am, S], or None for a game of one step.
        initial: [N, S], or [S] for all models.
        rewards: Means [N, m, H, S, A1, ..., Am].
        policies: Joint ones, [K, H, S, A1, ..., Am], or "all" for every deterministic one. By
            default the uniform policy, and each that always plays one joint action.
        horizon, rescale: As in `tabular_mdp`, with one scale for all players.
    """
    players = checks.array("rewards", rewards, "..., models, players, states, actions").shape[1]
    if players > np.ndim(rewards) - 3:
        raise ValueError(
            f"rewards has shape {np.shape(rewards)}, so there are {players} players, but it lacks "
            "an axis of actions for each. Give it as (models, players, steps, states, A1, ..., Am)."
        )
    own = [f"actions of player {number}" for number in range(players)]
    one_step = transitions is None or getattr(transitions, "shape", ())[1:2] == (0,)
    if one_step and horizon not in (None, 1):
        raise ValueError(f"horizon is {horizon!r}, but there are no transitions. Give them.")
    axes, joint = Axes(1 if one_step else horizon), ", ".join(["states", *own])
    rewards = axes.array("rewards", rewards, f"models, players, [steps], {joint}")
    size, states, actions = axes["models"], axes["states"], tuple(axes[name] for name in own)
    flat = (states, count := math.prod(actions))
    if one_step:
        moves = np.empty((size, 0, *flat, states))
    else:
        moves = axes.distributions("transitions", transitions, f"models, [moves], {joint}, states")
        moves = compact(moves.reshape(size, -1, *flat, states))
    if policies is None:
        plays = np.vstack([np.full(count, 1 / count), np.eye(count)])
        policies = np.repeat(plays[:, None], states, axis=1)
    elif not isinstance(policies, str):
        table = axes.array("policies", policies, f"policies, [steps], {joint}")
        policies = compact(table.reshape(len(table), -1, *flat))
    mdp = tabular_mdp(moves, initial, None, policies, axes["steps"]).enumerated()
    rewards = rewards.reshape(size, players, -1, *flat)
    each = {f"player {number}'s rewards": rewards[:, number] for number in range(players)}
    scale = checked_scale(each, mdp.planner(), rescale)
    games = MarkovGame(mdp.replace(scale=scale), scale.apply(rewards), actions)
    return games.named(model_names, policy_names)


def random_markov_game(
    size: int = 16,
    *,
    players: int = 2,
    states: int = 2,
    actions: int = 2,
    horizon: int = 2,
    zero_sum: bool = False,
    seed: int = 0,
) -> MarkovGame:
    """Stationary games from state 0, with uniform rewards and laws uniform on their simplices."""
    size, states, actions, horizon = counts(
        size=size, states=states, actions=actions, horizon=horizon
    )
    joint = (states, *[actions] * checks.integer("players", players, least=1, most=12))
    rng = generator(seed, math.prod(joint) * float(size * (states + players) + math.prod(joint)))
    rewards = rng.uniform(size=(size, players, *joint))
    if checks.flag("zero_sum", zero_sum):
        if players != 2:
            raise ValueError(f"zero_sum needs two players, but players is {players}.")
        rewards[:, 1] = 1 - rewards[:, 0]
    transitions = rng.dirichlet(np.ones(states), (size, *joint))
    return markov_game(transitions, np.eye(1, states)[0], rewards / horizon, horizon=horizon)
