"""MDPs that pay real rewards in the user's own units, and not coins on a scale from 0 to 1."""

from dataclasses import field, fields
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm
from jaxtyping import Float, Int, PRNGKeyArray

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, draw_index, sparse_sum
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.base import reward_table
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.facts import overrides
from jaxdec.models.mdps.tabular import TabularMDP, trajectory_hellinger
from jaxdec.models.observations import UnlistedError
from jaxdec.models.records import Feedback, Structure


class NormalMDP(TabularMDP):
    """Each step pays its mean reward, of any sign and size, plus normal noise.

    Attributes:
        sigma: The noise's standard deviation, shaped as the rewards. It may be zero.
        shuffles: Whether each seed, when this is its truth, numbers the actions in its own way.
    """

    sigma: Float[Tensor, " models #steps states actions"] = field(kw_only=True)
    shuffles: bool = field(default=False, kw_only=True, metadata=STATIC)

    def for_seed(self, key: PRNGKeyArray) -> Self:
        """Returns the truth that a seed meets. Shuffled tables must have every step."""
        if not self.shuffles:
            return self
        order = jnp.argsort(jax.random.uniform(key, self.layout))[None]
        transitions = jnp.take_along_axis(self.transitions, order[:, :-1, ..., None], axis=3)
        rewards, sigma = (
            jnp.take_along_axis(table, order, 3) for table in (reward_table(self), self.sigma)
        )
        return self.replace(transitions=transitions, rewards=rewards, sigma=sigma)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, "steps 3"]:
        moving, paying = jax.random.split(key)
        normals = jax.random.normal(paying, (self.horizon, 1))
        return jnp.hstack([jax.random.uniform(moving, (self.horizon, 2)), normals])

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, "steps 3"]
    ) -> Feedback:
        trajectory = super().sample(model, policy, noise).observation
        means, sigma = self.mean_rewards(policy, trajectory), self._sigma_along(trajectory)
        return Feedback(trajectory, means[model] + sigma[model] * noise[:, 2])

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        trajectory, reward = feedback
        means, sigma = self.mean_rewards(policy, trajectory), self._sigma_along(trajectory)
        paid = jnp.where(sigma > 0, norm.logpdf(reward, means, sigma), jnp.log(reward == means))
        return self.observation_log_likelihood(policy, trajectory) + paid.sum(axis=-1)

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        if mixture:
            raise ValueError("mixture=True has no formula for normal rewards. Use divergence='rl'.")
        return sparse_sum(_hellinger_to, (self, others), weights)

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        raise UnlistedError("normal rewards have infinitely many")

    def free_model(self) -> None:  # type: ignore[override]
        return None

    def reward_variance_proxy(self) -> None:  # type: ignore[override]
        return None

    def structure(self) -> Structure:
        return super().structure()._replace(has_unbounded_values=True)

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        trajectory = self.checked_trajectory("observation", policy, observation)
        if reward is None:
            raise ValueError(f"reward is missing. Pass the rewards of the {self.horizon} steps.")
        rewards = checks.array("reward", reward, "steps")
        checks.same_shape("reward", rewards, "the states", np.empty(self.horizon))
        return Feedback(trajectory, checked_magnitudes("reward", rewards))

    def mismatch(self, other: ModelClass) -> str | None:
        if (mdp := other.structure().form(TabularMDP)) is None:
            return f"it is a {type(other).__name__}, not an MDP"
        if _is_rescaled(mdp) and overrides(type(mdp), TabularMDP, ["sample"]):
            return "its own sample pays rescaled rewards. Leave rescale out"
        if mdp.layout != self.layout:
            extra = ", with the state that ends an episode" * isinstance(mdp, GymnasiumMDP)
            return "it needs unknown_mdp({1}, {2}, {0})".format(*mdp.layout) + extra
        return self._layout_mismatch(mdp)

    def align(self, truth: ModelClass) -> TabularMDP:
        """Returns the truth in its own units. A coin is kept only if it was never rescaled."""
        mdp = truth.structure().form(TabularMDP)
        assert mdp is not None
        if isinstance(mdp, GymnasiumMDP):
            mdp = mdp.as_published()
        elif _is_rescaled(mdp):
            means = mdp.scale.offset + mdp.scale.unit * np.asarray(mdp.rewards)
            rounding = 8 * np.finfo(float).eps * abs(mdp.scale.offset)
            means = np.where(np.abs(means) <= rounding, 0, means)
            mdp = NormalMDP(mdp.transitions, mdp.initial, means, mdp.policies, sigma=0 * means)
        return mdp.with_policies(self.policies)

    def _sigma_along(self, trajectory: Trajectory) -> Float[Array, "models steps"]:
        steps = np.minimum(np.arange(self.horizon), self.sigma.shape[1] - 1)
        return as_float(self.sigma)[:, steps, *trajectory]


def checked_magnitudes(name: str, rewards: Float[np.ndarray, " *shape"]) -> np.ndarray:
    """Refuses rewards whose squares would overflow."""
    return checks.entries(name, rewards, np.abs(rewards) <= 1e100, "must be at most 1e100 in size")


def _is_rescaled(mdp: TabularMDP) -> bool:
    return bool(mdp.scale.offset != 0 or mdp.scale.unit != 1)


def _hellinger_to(
    classes: tuple[NormalMDP, NormalMDP], index: Int[Array, ""]
) -> Float[Array, "models policies"]:
    models, other = classes[0], classes[1].take(index[None])
    apart, total = reward_table(models) - reward_table(other), models.sigma**2 + other.sigma**2
    overlap = jnp.sqrt(2 * models.sigma * other.sigma / total) * jnp.exp(-(apart**2) / (4 * total))
    return trajectory_hellinger(models, other, 2 - 2 * jnp.where(total > 0, overlap, apart == 0))


class Outcomes(NamedTuple):
    """Gymnasium's table: all that an action can lead to, padded with outcomes of no chance.

    The next states are floats, since JAX differentiates no class that holds integers.
    """

    chances: Float[Tensor, "models states actions outcomes"]
    states: Float[Tensor, "models states actions outcomes"]
    rewards: Float[Tensor, "models states actions outcomes"]

    def mean_rewards(self) -> Float[np.ndarray, "models states actions"]:
        # Summed in the table's order, as stored classes were.
        return np.cumsum(self.chances * self.rewards, axis=-1)[..., -1]


class GymnasiumMDP(TabularMDP):
    """A rescaled class that remembers what its environments pay, for when it is a truth."""

    outcomes: Outcomes = field(kw_only=True)

    _unrelated_to_facts: ClassVar[frozenset[str]] = TabularMDP._unrelated_to_facts | {
        *("_unrelated_to_facts", "replace", "plain", "as_published")
    }

    def plain(self) -> TabularMDP:
        """Returns the same class without its outcomes."""
        return TabularMDP(**{each.name: getattr(self, each.name) for each in fields(TabularMDP)})

    def replace(self, **changes: object) -> Self:
        if changes.keys() & {"transitions", "rewards"} and "outcomes" not in changes:
            return self.plain().replace(**changes)  # type: ignore[return-value]
        return super().replace(**changes)

    def as_published(self) -> "_Published":
        means = self.outcomes.mean_rewards()[:, None]
        tables = self.transitions, self.initial, means, self.policies
        return _Published(*tables, sigma=0 * means, outcomes=self.outcomes)


class _Published(NormalMDP):
    """A truth whose reward and next state are drawn together, from a table of outcomes."""

    outcomes: Outcomes = field(kw_only=True)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, "steps 3"]:
        return jax.random.uniform(key, (self.horizon, 3))

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, "steps 3"]
    ) -> Feedback:
        _, initial, policies = self.dynamics()
        chances, following, rewards = map(partial(jnp.take, indices=model, axis=0), self.outcomes)

        def move(state: Array, step: Array) -> tuple[Array, Feedback]:
            action = draw_index(policies[policy, step, state], noise[step, 1])
            outcome = state, action, draw_index(chances[state, action], noise[step, 2])
            seen = Feedback(Trajectory(state, action), rewards[outcome])
            return following[outcome].astype(state.dtype), seen

        first = draw_index(initial[model], noise[0, 0])
        return jax.lax.scan(move, first, jnp.arange(self.horizon))[1]
