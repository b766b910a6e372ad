"""Episodic tabular MDPs, under a list of Markov policies."""

from dataclasses import field, fields
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module, as_float, draw_index, sparse_sum
from jaxdec.core.resources import double_precision
from jaxdec.core.struct import LABEL, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.chunks import map_chunks
from jaxdec.models.distances import bernoulli_hellinger, episode_kl, joint_hellinger, root
from jaxdec.models.episodic.arguments import checked_policies
from jaxdec.models.episodic.availability import filled_transitions
from jaxdec.models.episodic.base import Episodic, reward_table, step_reward_events, step_reward_laws
from jaxdec.models.episodic.planning import MarkovPlanner
from jaxdec.models.episodic.trajectories import MAX_TRAJECTORIES, Trajectory, list_trajectories
from jaxdec.models.facts import depends_on
from jaxdec.models.mdps import recursions
from jaxdec.models.mdps.recursions import at_step
from jaxdec.models.misfit.laws import Categorical, Events, FreeModel
from jaxdec.models.observations import episode_laws
from jaxdec.models.records import Feedback


class Dynamics(Struct):
    """The laws of an MDP's states. As a base, it also puts these fields first."""

    transitions: Float[Tensor, "models moves states actions states"]
    initial: Float[Tensor, "models states"]


class TabularMDP(Episodic, Dynamics):
    """A class of episodic MDPs, built from arrays that are not validated.

    It can be built inside JAX transformations. Elsewhere, use `jd.models.tabular_mdp`. An episode
    shows its `Trajectory`, and a Bernoulli reward at each step. Values and divergences are exact.
    There are N models, K policies, H steps, S states and A actions.

    Args:
        transitions: The probability of each next state, [N, H - 1, S, A, S], or [N, 1, S, A, S] if
            it is the same at every step.
        initial: The distribution of the first state, [N, S].
        rewards: Mean rewards, [N, H, S, A] or [N, 1, S, A], or None. They must not be negative,
            and must total at most 1 along any trajectory.
        policies: The listed policies, as action probabilities [K, H, S, A].
        scale: The map from `rewards` back to your units. By default it is the identity.
        extendable: Whether a goal may add to `policies`.
        trajectories: The possible trajectories, which `enumerated` fills in. A mixture reference
            needs them, and so does an exact `l1_divergence`.
        available: Which actions can be taken, [H, S, A] or [1, S, A], or None if all can. In the
            other tables, an unavailable action must be a copy of an available one.
        model_names, policy_names: A name for each model, and for each policy.

    Example:
        One state has two actions, and the policy picks either with probability one half.

        >>> import jaxdec as jd
        >>> import numpy as np
        >>> models = jd.pure.TabularMDP(
        ...     transitions=np.ones((1, 1, 1, 2, 1)),
        ...     initial=np.ones((1, 1)),
        ...     rewards=np.array([[[[0.0, 0.5]]]]),
        ...     policies=np.full((1, 2, 1, 2), 0.5),
        ... )
        >>> models.values.tolist()
        [[0.5]]
    """

    @property
    def shape(self) -> tuple[int, int]:
        return self.initial.shape[0], self.policies.shape[0]

    @property
    def layout(self) -> tuple[int, int, int]:
        _, steps, states, actions = self.policies.shape
        return steps, states, actions

    @property
    def dtype(self) -> np.dtype:
        return as_float(self._kernels()).dtype

    @property
    def occupancies(self) -> Float[np.ndarray, "models policies steps states actions"]:
        """The exact probability [N, K, H, S, A] of each state and action at each step."""
        checks.memory("occupancies", 16 * len(self) * self.policies.size, "Use fewer models.")
        with double_precision():
            return np.array(jax.jit(recursions.occupancies)(*self.dynamics()))

    def occupancies_like(
        self, array: Tensor
    ) -> Float[Tensor, "models policies steps states actions"]:
        """Returns `occupancies`, computed inside JAX transformations if `array` is JAX's."""
        traced = isinstance(array, Array)
        return recursions.occupancies(*self.dynamics()) if traced else self.occupancies

    def dynamics(
        self,
    ) -> tuple[
        Float[Array, "models moves states actions states"],
        Float[Array, "models states"],
        Float[Array, "policies steps states actions"],
    ]:
        """Returns the transitions, initial laws and policies, as JAX arrays of one dtype."""
        transitions = as_float(self._kernels())
        like = partial(jnp.asarray, dtype=transitions.dtype)
        return transitions, like(self.initial), like(self.policies)

    def under_uniform_play(self) -> Self:
        """Returns these models with one policy, which can take any action.

        A policy's own chances are the same in every model, so the likelihoods under this one rank
        the models as those under any other would.
        """
        uniform = np.full((1, *self.layout), 1 / self.layout[-1])
        return self.with_policies(uniform).replace(policy_names=None)

    def optimal_value(self) -> Float[Array, ""]:
        """Returns what the best of all policies earns in the first model, inside JAX."""
        rewards = as_float(reward_table(self))
        best = recursions.optimal_policies(self.dynamics()[0], rewards, self.horizon)
        return self.replace(policies=best).policy_values()[0, 0]

    def planner(self) -> MarkovPlanner:
        transitions, initial = np.asarray(self._kernels()), np.asarray(self.initial)
        return MarkovPlanner(transitions, initial, self.horizon, self.available)

    def restricted(self, available: Bool[np.ndarray, "#steps states actions"]) -> Self:
        transitions = filled_transitions(np.asarray(self.transitions), available)
        return super().restricted(available).replace(transitions=transitions)

    def expected_total(
        self, gains: Float[Array, " models #steps states actions"]
    ) -> Float[Array, "models policies"]:
        transitions, initial, policies = self.dynamics()
        if self.horizon == 1:
            return recursions.one_step_total(gains[:, 0], initial, policies)
        return recursions.expected_total(
            lambda step: (at_step(gains, step), at_step(transitions, step)), initial, policies
        )

    def values_for(
        self, rewards: Float[Array, " rewards #steps states actions"]
    ) -> Float[Array, "models rewards policies"]:
        return recursions.values_for_rewards(*self.dynamics(), rewards)

    def mean_hellinger(
        self, others: Self, weights: Float[Array, " others"], *, rewards: bool
    ) -> Float[Array, "models policies"]:
        term = partial(_hellinger_to, rewards)
        return map_chunks(lambda part: sparse_sum(term, (part, others), weights), self)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        if others.trajectories is None:
            return self._l1_divergence(others, partial(_variation_bound, True, self, others))
        return self._listed_l1_divergence(others)

    def l1_lower_bound(self, others: Self) -> Float[Array, "models others policies"] | None:
        if others.trajectories is None:
            return self._l1_divergence(others, partial(_variation_bound, False, self, others))
        return None

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Trajectory
    ) -> Float[Array, " models"]:
        chosen = self.dynamics()[2][(policy, *self.positions(observation))]
        return jnp.log(self._moves(observation)).sum(axis=-1) + jnp.log(chosen).sum()

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        predictions = _predictions if self.facts().has_standard_divergences else None
        return FreeModel((move_law(self), *step_reward_laws(self)), episode_events, predictions)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, "steps 3"]:
        return jax.random.uniform(key, (self.horizon, 3))

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, "steps 3"]
    ) -> Feedback:
        transitions, initial, policies = self.dynamics()

        def move(
            law: Float[Array, " states"], step: Int[Array, ""]
        ) -> tuple[Float[Array, " states"], Trajectory]:
            state = draw_index(law, noise[step, 0])
            action = draw_index(policies[policy, step, state], noise[step, 1])
            if self.horizon == 1:
                return law, Trajectory(state, action)
            table = jnp.minimum(step, transitions.shape[1] - 1)
            return transitions[model, table, state, action], Trajectory(state, action)

        _, trajectory = jax.lax.scan(move, initial[model], jnp.arange(self.horizon))
        means = self.mean_rewards(policy, trajectory)[model]
        return Feedback(trajectory, (noise[: len(means), 2] < means).astype(means.dtype))

    def chances(self, trajectories: Trajectory) -> Float[Array, "models trajectories"]:
        return self._moves(trajectories).prod(axis=-1)

    def choices(self, trajectories: Trajectory) -> Float[Array, "policies trajectories"]:
        policies, (states, actions) = self.dynamics()[2], map(jnp.asarray, trajectories)

        def multiply(
            product: Float[Array, "policies trajectories"], step: Int[Array, ""]
        ) -> tuple[Float[Array, "policies trajectories"], None]:
            return product * policies[:, step, states[:, step], actions[:, step]], None

        ones = jnp.ones((len(policies), len(states)), policies.dtype)
        return jax.lax.scan(multiply, ones, jnp.arange(self.horizon))[0]

    def positions(self, trajectory: Trajectory) -> tuple[Int[Tensor, "*batch steps"], ...]:
        return np.arange(self.horizon), *trajectory

    def enumerated(self, most: int = MAX_TRAJECTORIES) -> Self:
        transitions, initial = np.asarray(self._kernels()), np.asarray(self.initial)
        found = list_trajectories(transitions, initial, np.asarray(self.policies), most)
        return self.replace(trajectories=found)

    def with_policies(self, policies: Float[Tensor, "policies steps states actions"]) -> Self:
        return super().with_policies(policies).replace(trajectories=None)

    def with_extra_policies(self, policies: ArrayLike) -> Self:
        """Returns these models with more policies in their list, for learners to explore with.

        The listed policies keep their numbers and names. A policy is left out if it acts as an
        earlier one does wherever it can go, so a solution's `policies` can be passed whole.

        Args:
            policies: Action probabilities, [K, H, S, A] or [K, S, A], such as the `policies` of
                `jd.dec(..., policies="all")`.

        Returns:
            A class of the same models, with the new policies at the end of its list.

        Raises:
            ValueError: If `policies` do not fit the class, or take an unavailable action.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.contextual_bandit([[[0.7, 0.3]]], contexts=[1])
            >>> models.with_extra_policies([[[1, 0]], [[0, 1]]]).policies[:, 0, 0].tolist()
            [[1.0, 0.0], [0.0, 1.0]]
        """
        table = checks.array("policies", policies)
        extra = checked_policies("policies", table, self.layout, self.available)
        listed, planner, names = np.asarray(self.policies), self.planner(), self.policy_names
        # Validation divides by the sum, which can move the last digits of a listed policy.
        known = planner.distinct(np.concatenate([listed, listed / listed.sum(-1, keepdims=True)]))
        new = planner.distinct(np.concatenate([known, extra]))[len(known) :]
        names = names and names + tuple(f"policy {len(listed) + k}" for k in range(len(new)))
        longer = self.with_policies(np.concatenate([listed, new]))
        return longer.replace(extendable=self.extendable, policy_names=names)

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        return episode_laws(self._kernels(), self.initial, self.rewards, self.policies)

    @depends_on("log_likelihood", "observation_log_likelihood", "mean_rewards", "observation_laws")
    def kl_from_blend(
        self, weights: Float[np.ndarray, " models"]
    ) -> Float[np.ndarray, "models policies"]:
        return episode_kl(self._kernels(), self.initial, self.rewards, self.policies, weights)

    def value_roundings(self) -> int:
        listed = 0 if self.trajectories is None else self.trajectories.states.shape[0]
        return 16 + self.horizon * (sum(self.policies.shape[2:]) + 8) + listed

    def working_bytes(self) -> int:
        count, _, states, actions = self.policies.shape
        ahead = count + states * (self.horizon > 1)
        return super().working_bytes() + 2 * 8 * len(self) * states * actions * ahead

    def _kernels(self) -> Float[Tensor, "models moves states actions states"]:
        """Returns the transitions to compute with. With one step, there may be none."""
        return self.transitions

    def _moves(self, trajectory: Trajectory) -> Float[Array, " models *batch steps"]:
        """Returns the probability of each state, given the state and action before it."""
        (states, actions), (transitions, initial, _) = trajectory, self.dynamics()
        if self.horizon == 1:
            return initial[:, states]
        steps = np.minimum(np.arange(self.horizon - 1), transitions.shape[1] - 1)
        later = transitions[:, steps, states[..., :-1], actions[..., :-1], states[..., 1:]]
        return jnp.concatenate([initial[:, states[..., :1]], later], axis=-1)


def move_law(models: TabularMDP) -> Categorical:
    """Returns the states' law, with a cell for the start and for each row of the transitions."""
    _, moves, states, actions, _ = models._kernels().shape
    return Categorical(1 + max(moves, 1) * states * actions, states)


def move_events(models: TabularMDP, trajectory: Trajectory) -> Events:
    """Returns the events of `move_law`."""
    (states, actions), (horizon, state_count, action_count) = trajectory, models.layout
    steps = np.minimum(np.arange(horizon - 1), models._kernels().shape[1] - 1)
    rows = (steps * state_count + states[:-1]) * action_count + actions[:-1]
    return Events.of(jnp.pad(1 + rows, (1, 0)), states, models._moves(trajectory))


def episode_events(
    models: TabularMDP, policy: Int[Array, ""], feedback: Feedback
) -> tuple[Events, ...]:
    """Returns an episode's moves, and its rewards if it has any."""
    trajectory, rewards = feedback
    return move_events(models, trajectory), *step_reward_events(models, trajectory, rewards)


def _predictions(models: TabularMDP) -> tuple[Array, ...]:
    """Returns each model's chances in the cells of `move_law`, and its mean rewards if any."""
    (transitions, initial, _), size = models.dynamics(), len(models)
    rows = jnp.hstack([initial[:, None], transitions.reshape(size, -1, initial.shape[1])])
    # With one step there are no moves, and their cells stay empty.
    moves = jnp.pad(rows, ((0, 0), (0, move_law(models).cells - rows.shape[1]), (0, 0)))
    return (moves,) if models.rewards is None else (moves, reward_table(models).reshape(size, -1))


def trajectory_hellinger(
    models: TabularMDP,
    other: TabularMDP,
    reward_distances: Float[Array, " models #steps states actions"] | None = None,
) -> Float[Array, "models policies"]:
    """Returns the squared Hellinger distance to the one model `other`.

    `reward_distances` are those between the rewards' laws, if they count. The distance is
    summed from non-negative terms. Two minus twice the affinity would lose close models.
    """
    transitions, initial, policies = models.dynamics()
    other_transitions, other_initial, _ = other.dynamics()

    def terms(
        step: Int[Array, ""],
    ) -> tuple[Float[Array, "models states actions"], Float[Array, "models states actions states"]]:
        roots = root(at_step(transitions, step))
        other_roots = root(at_step(other_transitions, step))
        gains = jnp.where(step + 1 < models.horizon, ((roots - other_roots) ** 2).sum(axis=-1), 0)
        if reward_distances is None:
            return gains, roots * other_roots
        now = at_step(reward_distances, step)
        return joint_hellinger(now, gains), (1 - now[..., None] / 2) * roots * other_roots

    roots, other_roots = root(initial), root(other_initial)
    first = ((roots - other_roots) ** 2).sum(axis=-1, keepdims=True)
    if models.horizon > 1:
        return first + recursions.expected_total(terms, roots * other_roots, policies)
    if reward_distances is None:
        return jnp.broadcast_to(first, models.shape)
    return first + recursions.one_step_total(reward_distances[:, 0], roots * other_roots, policies)


def _hellinger_to(
    rewards: bool, classes: tuple[TabularMDP, TabularMDP], index: Int[Array, ""]
) -> Float[Array, "models policies"]:
    models, other = classes[0], classes[1].take(index[None])
    if not rewards:
        return trajectory_hellinger(models, other)
    reward_distances = bernoulli_hellinger(reward_table(models), reward_table(other))
    return trajectory_hellinger(models, other, reward_distances)


def _variation_bound(
    upper: bool, models: TabularMDP, others: TabularMDP, index: Int[Array, ""]
) -> Float[Array, "models policies"]:
    """Returns one of Le Cam's bounds on total variation, H^2 / 2 or H sqrt(1 - H^2 / 4)."""
    squared = _hellinger_to(False, (models, others), index)
    return root(squared * (1 - squared / 4)) if upper else squared / 2


def _uniform_transitions(models: TabularMDP) -> Float[Tensor, "models 1 states actions states"]:
    """Returns uniform transitions, as a view of one number."""
    (_, states, actions), initial = models.layout, models.initial
    row = np.ones(states) / states
    # Divided by its sum as `tabular_mdp` does, it equals the whole table to the last bit.
    chance = np.asarray(row[0] / row.sum(), initial.dtype)
    return array_module(initial).broadcast_to(chance, (len(initial), 1, states, actions, states))


class OneStepMDP(TabularMDP):
    """MDPs of one step, such as contextual bandits, whose memory is linear in the states.

    `transitions` still reads as a uniform table. Like a label, it is never handed to JAX or sliced.
    """

    transitions: Float[Tensor, "models 1 states actions states"] = field(
        default=property(_uniform_transitions),  # type: ignore[assignment]
        init=False,
        metadata=LABEL,
    )

    _unrelated_to_facts: ClassVar[frozenset[str]] = TabularMDP._unrelated_to_facts | {
        *("_unrelated_to_facts", "transitions", "_kernels", "replace", "restricted", "plain")
    }

    def plain(self) -> TabularMDP:
        """Returns the same class with `transitions` as a field, as a plain `TabularMDP`."""
        return TabularMDP(**{each.name: getattr(self, each.name) for each in fields(self)})

    def replace(self, **changes: object) -> Self:
        if "transitions" in changes:
            return self.plain().replace(**changes)  # type: ignore[return-value]
        return super().replace(**changes)

    def restricted(self, available: Bool[np.ndarray, "#steps states actions"]) -> Self:
        return super(TabularMDP, self).restricted(available)

    def _kernels(self) -> Float[Tensor, "models 0 states actions states"]:
        _, states, actions = self.layout
        return np.empty((len(self), 0, states, actions, states), self.initial.dtype)
