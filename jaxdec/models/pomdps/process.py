"""Sequential decision processes with observations (Chen, Mei and Bai, Appendix F.7.7)."""

from dataclasses import field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, draw_index, sparse_sum
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.distances import bernoulli_hellinger, hellinger_terms, root
from jaxdec.models.episodic.base import Episodic, reward_table, step_reward_events, step_reward_laws
from jaxdec.models.episodic.trajectories import MAX_TRAJECTORIES, Trajectory, totals_along
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import Categorical, Events, FreeModel
from jaxdec.models.observations import listed_laws
from jaxdec.models.pomdps import histories
from jaxdec.models.records import Feedback


class Process(Episodic):
    """A class of partially observed processes, as `pomdp` and `psr` return it.

    A policy acts on the history of observations and actions so far. An episode shows a
    `Trajectory`, whose `states` are its observations, and a Bernoulli reward at each step. Values
    and divergences are exact sums over the episodes. Build it with `pomdp` or `psr`, and not from
    its fields.

    Attributes:
        policies: Action probabilities [K, histories, A]. `history` gives a history's row.

    Example:
        >>> import jaxdec as jd
        >>> tigers = jd.models.tiger(3, accuracies=[0.6, 0.85])
        >>> isinstance(tigers, jd.models.Process)
        True
    """

    # The probability of each last history's observations, given its actions.
    laws: Float[Tensor, "models last_histories"]
    sizes: histories.Layout = field(metadata=STATIC)

    @property
    def shape(self) -> tuple[int, int]:
        return self.laws.shape[0], self.policies.shape[0]

    @property
    def layout(self) -> histories.Layout:
        return self.sizes

    @property
    def dtype(self) -> np.dtype:
        return as_float(self.laws).dtype

    @property
    def listed(self) -> Trajectory:
        """The episodes that some listed policy allows."""
        assert self.trajectories is not None
        return self.trajectories

    def history(self, observations: ArrayLike, actions: ArrayLike = ()) -> int:
        """Returns the row of a policy's table for an episode so far.

        Args:
            observations: The observations so far, at least one and at most H.
            actions: The actions taken between them, which are one fewer.

        Returns:
            The history's number, which indexes the second axis of `policies`.

        Raises:
            ValueError: If the lengths do not fit, or if a number is out of range.

        Example:
            >>> import jaxdec as jd
            >>> tigers = jd.models.tiger(3, accuracies=[0.85])
            >>> row = tigers.history([0, 1], [0])
            >>> int(tigers.policies[0, row].argmax())  # after one noise, listen again
            0
        """
        horizon, seen, taken = self.layout
        states = checks.integers("observations", observations, most=seen - 1).ravel()
        if len(states) > horizon or np.size(actions) != len(states) - 1:
            raise ValueError(
                f"observations has {len(states)} entries and actions has {np.size(actions)}, but a "
                f"history has at most {horizon} observations, and one action fewer."
            )
        earlier = checks.integers("actions", np.append(actions, 0), most=taken - 1)
        return int(histories.history_numbers(self.layout, states, earlier)[-1])

    def planner(self) -> histories.HistoryPlanner:
        return histories.HistoryPlanner(np.asarray(self.laws), self.layout, self.available)

    def restricted(self, available: Bool[np.ndarray, "#steps states actions"]) -> Self:
        laws = histories.filled_laws(self.layout, np.asarray(self.laws), available)
        return super().restricted(available).replace(laws=laws)

    def with_policies(self, policies: Float[Tensor, "policies histories actions"]) -> Self:
        listed = histories.list_episodes(self.layout, np.asarray(policies))
        return super().with_policies(policies).replace(trajectories=listed)

    def enumerated(self, most: int = MAX_TRAJECTORIES) -> Self:
        """Returns this class, whose episodes are always listed."""
        return self

    def expected_total(
        self, gains: Float[Array, " models #steps states actions"]
    ) -> Float[Array, "models policies"]:
        return self._over_policies(self.chances(self.listed) * totals_along(gains, self.listed))

    def values_for(
        self, rewards: Float[Array, " rewards #steps observations actions"]
    ) -> Float[Array, "models rewards policies"]:
        chances, totals = self.chances(self.listed), totals_along(rewards, self.listed)
        by_reward = jax.lax.map(lambda total: self._over_policies(chances * total), totals)
        return by_reward.swapaxes(0, 1)

    def mean_hellinger(
        self, others: Self, weights: Float[Array, " others"], *, rewards: bool
    ) -> Float[Array, "models policies"]:
        """A policy's factor is common to both models, so the distance is a sum of squares."""
        chances, other_chances = self.chances(self.listed), others.chances(self.listed)
        terms = hellinger_terms(chances, other_chances, weights, mixture=False)
        if rewards:
            tables = root(chances), root(other_chances), reward_table(self), reward_table(others)
            terms += sparse_sum(_reward_terms, (*tables, self.listed), weights)
        return self._over_policies(terms)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        return self._listed_l1_divergence(others)

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Trajectory
    ) -> Float[Array, " models"]:
        chosen = jnp.asarray(self.policies, self.dtype)[(policy, *self.positions(observation))]
        return jnp.log(self.chances(observation)) + jnp.log(chosen).sum()

    @depends_on("log_likelihood", "observation_log_likelihood", "chances")
    def free_model(self) -> FreeModel:
        """An observation's cell is the whole history before it."""
        _, observations, actions = self.layout
        earlier = self.policies.shape[1] - self.laws.shape[1]
        seen = Categorical(1 + earlier * actions, observations)
        return FreeModel((seen, *step_reward_laws(self)), _events)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, " draws"]:
        return jax.random.uniform(key, (self.horizon + 1,))

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, " draws"]
    ) -> Feedback:
        single = self.take(jnp.reshape(model, 1))
        single = single.replace(policies=jnp.asarray(self.policies)[policy, None])
        drawn = draw_index(
            (single.chances(self.listed) * single.choices(self.listed))[0], noise[-1]
        )
        trajectory = Trajectory(*(jnp.asarray(part)[drawn] for part in self.listed))
        means = single.mean_rewards(policy, trajectory)[0]
        return Feedback(trajectory, (noise[: len(means)] < means).astype(means.dtype))

    def chances(self, trajectories: Trajectory) -> Float[Array, "models trajectories"]:
        earlier = self.policies.shape[1] - self.laws.shape[1]
        last = histories.history_numbers(self.layout, *trajectories)[-1]
        return as_float(self.laws)[:, last - earlier]

    def choices(self, trajectories: Trajectory) -> Float[Array, "policies trajectories"]:
        rows, actions = self.positions(trajectories)
        return jnp.asarray(self.policies, self.dtype)[:, rows, actions].prod(axis=-1)

    def positions(self, trajectory: Trajectory) -> tuple[Int[Tensor, "*batch steps"], ...]:
        numbers = histories.history_numbers(self.layout, *trajectory)
        return numbers[0].__array_namespace__().stack(numbers, axis=-1), trajectory.actions

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        rows, actions = self.positions(self.listed)
        laws, policies = np.asarray(self.laws), np.asarray(self.policies)
        chances = laws[:, rows[:, -1] - self.policies.shape[1]]
        means = np.zeros((*chances.shape, 0))
        if self.rewards is not None:
            steps = np.minimum(np.arange(self.horizon), self.rewards.shape[1] - 1)
            means = np.asarray(self.rewards)[:, steps, self.listed.states, actions]
        return listed_laws(chances, policies[:, rows, actions].prod(axis=-1), means)

    def value_roundings(self) -> int:
        return 16 + 16 * self.horizon + self.listed.states.shape[0]

    def working_bytes(self) -> int:
        (size, count), episodes = self.shape, self.listed.states.shape[0]
        return super().working_bytes() + 8 * episodes * (4 * size + count * self.horizon)

    def _over_policies(
        self, terms: Float[Array, "models trajectories"]
    ) -> Float[Array, "models policies"]:
        return dot(terms, self.choices(self.listed).T)


def _events(models: Process, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events, ...]:
    (trajectory, rewards), (_, observations, actions) = feedback, models.layout
    numbers = jnp.stack(histories.history_numbers(models.layout, *trajectory))
    sizes, laws = histories.step_sizes(models.layout), as_float(models.laws)
    # A history's chance is summed over the observations that may follow it under action 0.
    chances, endings = [], np.zeros(1, int)
    for step in reversed(range(models.horizon)):
        first = (numbers[step] - sizes[:step].sum()) * (sizes[-1] // sizes[step])
        chances.append(laws[:, first + endings].sum(axis=1))
        endings = (endings[:, None] * actions * observations + np.arange(observations)).ravel()
    reached = jnp.stack([jnp.ones(len(laws)), *chances[::-1]], axis=1)
    given_the_past = reached[:, 1:] / jnp.where(reached[:, :-1] > 0, reached[:, :-1], 1)
    cells = jnp.pad(1 + numbers[:-1] * actions + trajectory[1][:-1], (1, 0))
    seen = Events.of(cells, trajectory[0], given_the_past)
    return seen, *step_reward_events(models, trajectory, rewards)


def _reward_terms(
    tables: tuple[Array, Array, Array, Array, Trajectory], index: Int[Array, ""]
) -> Float[Array, "models trajectories"]:
    """Returns what the rewards add to the distance, where the two models' episodes overlap."""
    roots, other_roots, rewards, other_rewards, listed = tables
    distances = bernoulli_hellinger(rewards, other_rewards[index])
    # The floor keeps the logarithm finite, and changes the affinity by less than a rounding.
    least = jnp.finfo(roots.dtype).epsneg
    halves = jnp.minimum(distances / 2, 1 - least)
    # From -0.42 to -0.36, JAX 0.10's log1p errs by up to 240 roundings, more than brackets allow.
    logs = jnp.where(halves < 0.25, jnp.log1p(-halves), jnp.log(1 - halves))
    return -2 * roots * other_roots[index] * jnp.expm1(totals_along(logs, listed))


class POMDP(Process):
    """A process that keeps the laws of its latent states, with one step if they are stationary."""

    transitions: Float[Tensor, "models moves states actions states"]
    emissions: Float[Tensor, " models #steps states observations"]

    def value_roundings(self) -> int:
        return super().value_roundings() + self.horizon * self.emissions.shape[2]
