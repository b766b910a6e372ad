"""Markov games, with the divergences of Chen, Mei and Bai, Appendix G."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import reduce
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, sparse_sum, weighted_sum
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.axes import Axes, compact
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import bernoulli_hellinger, bernoulli_log_likelihood, joint_hellinger
from jaxdec.models.episodic import availability
from jaxdec.models.episodic.base import step_reward_events, step_reward_laws
from jaxdec.models.episodic.reward_scale import checked_rewards, checked_scale, finest_spread
from jaxdec.models.episodic.trajectories import MAX_TRAJECTORIES, Trajectory, totals_along
from jaxdec.models.facts import depends_on
from jaxdec.models.mdps.constructors import has_no_moves, tabular_mdp
from jaxdec.models.mdps.tabular import TabularMDP, move_events, move_law, trajectory_hellinger
from jaxdec.models.misfit.laws import Events, FreeModel
from jaxdec.models.records import Feedback, Structure

# Rewards this close, as a share of their shift onto the class's scale, lose six digits there.
_IMPRECISE_SPREAD = 1e-6


class MarkovGame(ModelClass):
    """An episode shows its `Trajectory` of joint actions, and each player's Bernoulli rewards.

    Attributes:
        mdp: The dynamics and the listed joint policies, with no rewards. Joint actions are
            numbered with the last player's innermost.
        rewards: Each player's mean rewards, for each joint action.
        actions: Each player's number of actions.
        given_rewards: The same in the user's units, if one scale for all rounds some player's
            away. Equilibria are found from them.
    """

    mdp: TabularMDP
    rewards: Float[Tensor, "models players #steps states actions"]
    actions: tuple[int, ...] = field(metadata=STATIC)
    given_rewards: Float[np.ndarray, "models players #steps states actions"] | None = field(
        default=None, kw_only=True
    )

    pairwise: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.mdp.shape

    def exact_rewards(
        self,
    ) -> tuple[Float[np.ndarray, "models players #steps states actions"], float]:
        """Returns the rewards in their most exact form, and the class's unit in that form."""
        if self.given_rewards is None:
            return np.asarray(self.rewards), 1
        return self.given_rewards, self.mdp.scale.unit

    def policy_values(self) -> Float[Array, "models policies"]:
        """Returns the mean of the players' values."""
        return self.mdp.expected_total(as_float(self.rewards).mean(axis=1))

    def rl_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        """Returns eq. 80, which charges for the player whose rewards differ most."""
        rewards, other_rewards = as_float(self.rewards), as_float(others.rewards)
        if mixture:
            errors = self._worst_player((rewards - weighted_sum(weights, other_rewards)) ** 2)
        else:
            errors = sparse_sum(_squared_errors, (self, other_rewards), weights)
        seen = self.mdp.rl_divergence(others.mdp, weights, mixture=mixture)
        return seen + dot(errors, self._choices())

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        if mixture:
            raise ValueError(
                "mixture=True would list every player's rewards. Use divergence='rl' with it."
            )
        return sparse_sum(_hellinger_to, (self, others), weights)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        """Returns eq. 81, which charges for the player whose rewards differ most."""
        rewards, choices = as_float(self.rewards), self._choices()
        errors = jax.lax.map(
            lambda other_rewards: dot(
                self._worst_player(jnp.abs(rewards - other_rewards)), choices
            ),
            as_float(others.rewards),
        )
        return self.mdp.l1_divergence(others.mdp) + errors.swapaxes(0, 1)

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Trajectory
    ) -> Float[Array, " models"]:
        return self.mdp.observation_log_likelihood(policy, observation)

    def mean_rewards(
        self, policy: Int[Array, ""] | None, observation: Trajectory
    ) -> Float[Array, "models players steps"]:
        """Returns each player's means. Tempered Aggregation sums over both axes (eq. 83)."""
        return jnp.stack(
            [player.mean_rewards(policy, observation) for player in self._players()], axis=1
        )

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        observation, reward = feedback
        paid = bernoulli_log_likelihood(self.mean_rewards(policy, observation), reward)
        return self.observation_log_likelihood(policy, observation) + paid.sum(axis=(1, 2))

    @depends_on("log_likelihood", "observation_log_likelihood", "mean_rewards")
    def free_model(self) -> FreeModel:
        """Each player's rewards are tested apart, since one's win may be another's loss."""
        paid = (law for player in self._players() for law in step_reward_laws(player))
        return FreeModel((move_law(self.mdp), *paid), _events)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, "steps draws"]:
        return jax.random.uniform(key, (self.mdp.horizon, 2 + len(self.actions)))

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, "steps draws"]
    ) -> Feedback:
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
        return max(player.squared_reward_diameter() for player in self._players())

    def structure(self) -> Structure:
        missing = (
            "each of its players has a value of their own. Pass goal=jd.goals.ModelEstimation(), "
            "or call jd.learn_equilibrium"
        )
        return Structure((self,), missing_values=missing)

    def policy_list(self) -> Float[np.ndarray, "policies ..."]:
        return self.mdp.policy_list().reshape(*self.mdp.policies.shape[:3], *self.actions)

    def reward_scale(self) -> float:
        return self.mdp.reward_scale()

    def unscale(self, values: ArrayLike) -> Float[np.ndarray, "..."]:
        return self.mdp.unscale(values)

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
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
            checked_rewards(f"reward[{player}]", self.mdp.scale, horizon, row)
            for player, row in enumerate(rewards)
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
        aligned = [np.asarray(player.align(other).rewards) for player, other in pairs]
        rewards = np.stack(aligned, axis=1)
        mdp, given = self.mdp.align(truth.mdp).enumerated(), truth.given_rewards
        if given is not None:
            given = filled_by_player(given, mdp.available)
        return truth.replace(mdp=mdp, rewards=rewards, given_rewards=given)

    @property
    def _listed(self) -> Trajectory:
        if self.mdp.trajectories is None:
            raise ValueError(
                "A game's divergences list its trajectories, and this class has too many: over "
                f"{MAX_TRAJECTORIES:,}, or fewer for a large class. Use fewer steps, states or "
                "actions. jd.equilibrium has no such limit."
            )
        return self.mdp.trajectories

    def _players(self) -> list[TabularMDP]:
        """Returns, for each player, the MDP over joint actions that pays that player's rewards."""
        return [self.mdp.replace(rewards=rewards) for rewards in self.rewards.swapaxes(0, 1)]

    def _choices(self) -> Float[Array, "trajectories policies"]:
        return self.mdp.choices(self._listed).T

    def _worst_player(
        self, errors: Float[Array, "models players #steps states actions"]
    ) -> Float[Array, "models trajectories"]:
        """Returns the largest summed error along each trajectory, times the model's factor.

        The maximum is inside the expectation, so there is no recursion over the steps.
        """
        return self.mdp.chances(self._listed) * totals_along(errors, self._listed).max(axis=1)


def filled_by_player(
    rewards: Float[np.ndarray, "models players #steps states actions"], mask: availability.Mask
) -> Float[np.ndarray, "models players #steps states actions"]:
    """Applies `availability.filled` to each player's rewards."""
    return np.stack([availability.filled(table, mask) for table in rewards.swapaxes(0, 1)], axis=1)


def _events(games: MarkovGame, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events, ...]:
    trajectory, rewards = feedback
    events = [move_events(games.mdp, trajectory)]
    for player, paid in zip(games._players(), rewards, strict=True):
        events += step_reward_events(player, trajectory, paid)
    return tuple(events)


def _squared_errors(
    tables: tuple[MarkovGame, Float[Array, "others players #steps states actions"]],
    index: Int[Array, ""],
) -> Float[Array, "models trajectories"]:
    games, other_rewards = tables
    return games._worst_player((as_float(games.rewards) - other_rewards[index]) ** 2)


def _hellinger_to(
    classes: tuple[MarkovGame, MarkovGame], index: Int[Array, ""]
) -> Float[Array, "models policies"]:
    games, other = classes[0], classes[1].take(index[None])
    by_player = bernoulli_hellinger(as_float(games.rewards), as_float(other.rewards)).swapaxes(0, 1)
    return trajectory_hellinger(games.mdp, other.mdp, reduce(joint_hellinger, by_player))


def markov_game(
    transitions: ArrayLike | None,
    initial: ArrayLike,
    rewards: ArrayLike,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: Sequence[ArrayLike] | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> ModelClass:
    r"""Builds a class of Markov games, in which m players act at once.

    The class has N games, each with H steps and S states. Player i has Ai actions, and the value

    .. math:: f^M_i(\pi) = \mathbb{E}^{M, \pi} \sum_h R^M_{i,h}(s_h, a_{h,1}, \dots, a_{h,m}).

    An episode shows the states, the joint actions, and each player's Bernoulli reward at each step.
    A game has no single value for regret to measure, so use the goal `ModelEstimation`, or
    `jd.learn_equilibrium`.

    The divergences are eqs. 80 and 81 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". They list the trajectories, of which there may be at most
    65,536, or fewer in a large class. `jd.equilibrium` and `jd.equilibrium_gap` have no such limit.
    An array that is the same at every step may leave out its axis of steps.

    Args:
        transitions: The probability of each next state, [N, H - 1, S, A1, ..., Am, S], or None for
            a game of one step.
        initial: The distribution of the first state, [N, S], or [S] for all models.
        rewards: Mean rewards, [N, m, H, S, A1, ..., Am]. Each player's total must lie in [0, 1],
            unless `rescale` is set.
        policies: The list of joint policies, [K, H, S, A1, ..., Am], or `"all"` for every
            deterministic Markov one. The default is the uniform policy, and each policy that always
            plays one joint action. Those play uniformly where their joint action is not available.
        horizon, rescale: As in `tabular_mdp`. All players share one scale.
        available: A list with each player's available actions, as True or False, [H, S, Ai] or
            [S, Ai].
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        The class. Its `values` [N, K] are the means over the players.

    Raises:
        ValueError: If the shapes disagree, if probabilities do not sum to one, or if the rewards
            need `rescale`.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> rewards = np.array([np.eye(2), 1 - np.eye(2)])  # matching pennies
        >>> pennies = jd.models.markov_game(None, [1], rewards[None, :, None])
        >>> pennies.shape  # one game; the uniform policy and four joint actions
        (1, 5)
    """
    rewards = checks.numbers("rewards", rewards, "..., models, players, states, actions")
    players = rewards.shape[1]
    if players > np.ndim(rewards) - 3:
        raise ValueError(
            f"rewards has shape {np.shape(rewards)}, so there are {players} players, but it lacks "
            "an axis of actions for each. Give it as (models, players, steps, states, A1, ..., Am)."
        )
    action_axes = [f"actions of player {number}" for number in range(players)]
    one_step = transitions is None or has_no_moves(transitions)
    if one_step and horizon not in (None, 1):
        raise ValueError(f"horizon is {horizon!r}, but there are no transitions. Give them.")
    axes, joint = Axes(1 if one_step else horizon), ", ".join(["states", *action_axes])
    shape = axes.numbers("rewards", rewards, f"models, players, [steps], {joint}").shape
    size, states = axes["models"], axes["states"]
    actions = tuple(axes[name] for name in action_axes)
    flat = (states, count := math.prod(actions))
    mask = _joint_mask(axes, available, action_axes)
    used = availability.in_use(mask, shape[2]).reshape(-1, states, *actions)
    rewards = checks.finite(
        "rewards", np.where(used, rewards.reshape(shape), 0).reshape(rewards.shape)
    )
    if one_step:
        moves = np.empty((size, 0, *flat, states))
    else:
        moves = checks.numbers("transitions", transitions)
        layout = f"models, [moves], {joint}, states"
        steps = axes.numbers("transitions", moves, layout).shape[1]
        used = availability.in_use(availability.moving_steps(mask), steps).reshape(
            -1, states, *actions, 1
        )
        moves = np.where(used, moves, np.eye(1, states)[0]).reshape(moves.shape)
        moves = axes.distributions("transitions", moves, layout)
        moves = compact(moves.reshape(size, -1, *flat, states))
    if policies is None:
        uniform = availability.uniform_policy(mask.shape, mask)
        # Where its joint action is not available, a policy plays uniformly.
        always = np.where(
            np.moveaxis(mask, -1, 0)[..., None], np.eye(count)[:, None, None], uniform
        )
        policies = compact(np.concatenate([uniform[None], always[mask.any(axis=(0, 1))]]))
    elif not isinstance(policies, str):
        table = axes.array("policies", policies, f"policies, [steps], {joint}")
        policies = compact(table.reshape(len(table), -1, *flat))
    allowed = None if available is None else compact(mask[None])[0]
    mdp = tabular_mdp(moves, initial, None, policies, axes["steps"], available=allowed).enumerated()
    rewards = filled_by_player(rewards.reshape(size, players, -1, *flat), mdp.available)
    by_player = {f"player {number}'s rewards": rewards[:, number] for number in range(players)}
    scale = checked_scale(by_player, mdp.planner(), rescale)
    games = MarkovGame(mdp.replace(scale=scale), scale.apply(rewards), actions)
    if scale.offset and any(
        0 < finest_spread(table) < _IMPRECISE_SPREAD * (table.max() - scale.offset)
        for table in by_player.values()
    ):
        games = games.replace(given_rewards=rewards)
    return games.named(model_names, policy_names)


def _joint_mask(
    axes: Axes, available: Sequence[ArrayLike] | None, action_axes: list[str]
) -> Bool[np.ndarray, "#steps states joint_actions"]:
    """Returns which joint actions are available. `action_axes` names each player's axis."""
    if available is None:
        available = [np.ones((axes["states"], axes[name])) for name in action_axes]
    if not isinstance(available, Sequence | np.ndarray) or len(available) != len(action_axes):
        raise ValueError(
            f"available must be a list of {len(action_axes)} masks, one for each player."
        )
    joint = np.ones((1, axes["states"], 1), bool)
    for player, (given, actions) in enumerate(zip(available, action_axes, strict=True)):
        name = f"available[{player}]"
        mask = axes.array(name, given, f"[steps], states, {actions}") != 0
        availability.checked_mask(given, mask.shape[1:], name)
        joint = joint[..., None] & mask[:, :, None]
        joint = joint.reshape(*joint.shape[:2], -1)
    return joint
