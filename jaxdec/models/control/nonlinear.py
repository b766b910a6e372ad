"""Gaussian nonlinear control (Chen, Mei and Bai, eq. 75), estimated from fixed draws."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, PyTree, Shaped
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, sparse_sum
from jaxdec.core.resources import double_precision
from jaxdec.core.snapshot import Snapshot, spaced_rows
from jaxdec.core.struct import SHARED, STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import reference_weights
from jaxdec.models.bandits.base import is_mean
from jaxdec.models.base import ModelClass, NoShownReward
from jaxdec.models.chunks import map_chunks
from jaxdec.models.coverage import BATCHES, Estimate
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import Events, FreeModel, Normal
from jaxdec.models.records import Facts, Feedback, Sampling

# From one reward's parameters, a state and an action to a number in [0, 1].
RewardFunction = Callable[[Array, Float[Array, " dimensions"], Array], Float[Array, ""]]


class Policies(Struct):
    """Policy k plays `function(parameters[k], state, step)`."""

    parameters: Shaped[Tensor, "policies ..."]
    function: Callable[..., PyTree] = field(metadata=STATIC)

    def act(
        self, policy: Int[Array, ""], state: Float[Array, " dimensions"], step: Int[Array, ""]
    ) -> PyTree:
        return self.function(jnp.asarray(self.parameters)[policy], state, step)


class Walk(NamedTuple):
    """A simulated episode, whose rewards are not yet clipped.

    `shifts` lead from this model's mean of each move to another's, in standard deviations.
    """

    states: Float[Array, "steps dimensions"]
    rewards: Float[Array, " steps"]
    shifts: Float[Array, "moves dimensions"]


class NonlinearControl(NoShownReward):
    """A class of control problems with normal noise, as `nonlinear_control` returns it.

    The next state is `dynamics(parameters[n], state, action)` plus normal noise. A round shows its
    states, [H, d]. The known reward follows from them, so D_RL is the squared Hellinger distance.
    Values and divergences are Monte Carlo estimates, for which all models and policies use the same
    draws. Build it with `nonlinear_control`, and not from its fields.

    Attributes:
        parameters: Each model's parameters, along the first axis.
        initial: The first state, [d].

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.random_nonlinear_control(2, samples=32)
        >>> isinstance(models, jd.models.NonlinearControl), len(models)
        (True, 2)
    """

    parameters: PyTree
    dynamics: Callable[..., Array] = field(metadata=STATIC)
    reward: Callable[..., Array] = field(metadata=STATIC)
    policies: Policies = field(metadata=SHARED)
    initial: Float[Tensor, " dimensions"] = field(metadata=SHARED)
    # The noise's Cholesky factor, its inverse, and standard normal draws.
    spread: Float[Tensor, "dimensions dimensions"] = field(metadata=SHARED)
    whitening: Float[Tensor, "dimensions dimensions"] = field(metadata=SHARED)
    draws: Float[Tensor, "samples steps dimensions"] = field(metadata=SHARED)

    pairwise: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        return jax.tree.leaves(self.parameters)[0].shape[0], self.policies.parameters.shape[0]

    @property
    def horizon(self) -> int:
        return self.draws.shape[1]

    def value_estimates(self) -> Estimate:
        """Estimates each policy's value under each model, with its standard error.

        Returns:
            The estimates `values`, [N, K], and their standard errors.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.random_nonlinear_control(2, samples=32)
            >>> bool(models.value_estimates().standard_error.max() < 0.1)
            True
        """
        return Estimate.of([batch.values for batch in self.replicates()])

    def divergence_estimates(self, reference: ArrayLike | str) -> Estimate:
        """Estimates the mean squared Hellinger distance from each model to a reference.

        Args:
            reference: Weights on the models, [N], a model's number or name, or `"uniform"`.

        Returns:
            The estimates under each policy, [N, K], and their standard errors.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.random_nonlinear_control(2, samples=32)
            >>> float(models.divergence_estimates(0).mean[0].max().round(6))  # from itself
            0.0
        """
        weights = checks.array(
            "reference", reference_weights("reference", reference, self), "models"
        )
        with double_precision():
            return Estimate.of([_divergences(batch, weights) for batch in self.replicates()])

    def replicates(self) -> list[Self]:
        return [self.replace(draws=draws) for draws in np.split(self.draws, BATCHES)]

    def facts(self) -> Facts:
        return Facts(sampling=Sampling(len(self.draws), 1, self.shape[1]))

    def policy_values(self) -> Float[Array, "models policies"]:
        return self.over_draws(lambda walk, _: jnp.clip(walk.rewards, 0, 1).mean())

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        if mixture:
            raise ValueError(
                "mixture=True has no estimator here that stays non-negative. Use mixture=False."
            )
        return sparse_sum(hellinger_to, (self, others), weights)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        def shortfall(walk: Walk, draws: Float[Array, "steps dimensions"]) -> Float[Array, ""]:
            log_ratio = (walk.shifts * (draws[:-1] - walk.shifts / 2)).sum()
            return -jnp.expm1(jnp.minimum(log_ratio, 0))

        def to_one(index: Int[Array, ""]) -> Float[Array, "models policies"]:
            return self.over_draws(shortfall, others.mean_move(index))

        return jax.lax.map(to_one, jnp.arange(len(others))).swapaxes(0, 1)

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Float[Array, "steps dimensions"]
    ) -> Float[Array, " models"]:
        earlier, steps = observation[:-1], jnp.arange(self.horizon - 1)
        actions = jax.vmap(partial(self.policies.act, policy))(earlier, steps)
        log_scale = jnp.log(jnp.diag(self.whitening) / np.sqrt(2 * np.pi)).sum()

        def one_model(parameters: PyTree) -> Float[Array, ""]:
            means = jax.vmap(partial(self.dynamics, parameters))(earlier, actions)
            residuals = dot(observation[1:] - means, self.whitening.T)
            return len(steps) * log_scale - (residuals**2).sum() / 2

        return jax.vmap(one_model)(self.parameters)

    def mean_rewards(
        self, policy: Int[Array, ""], observation: Float[Array, "steps dimensions"]
    ) -> Float[Array, "models 0"]:
        return jnp.zeros((len(self), 0), as_float(self.initial).dtype)

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel | None:
        """Each coordinate of each whitened state is an event."""
        _, steps, dimensions = self.draws.shape
        cells = self.shape[1] * (steps - 1) * dimensions
        return FreeModel((Normal(cells, 1.0),), _events) if cells else None

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, "steps dimensions"]:
        return jax.random.normal(key, self.draws.shape[1:])

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, "steps dimensions"]
    ) -> Feedback:
        states = self._walk(self.mean_move(model), None, 0, policy, noise).states
        return Feedback(states, jnp.zeros(0, states.dtype))

    def mean_move(self, model: Int[Array, ""] | int) -> Callable[..., Array]:
        """Returns one model's function from a state and an action to the next state's mean."""
        return partial(
            self.dynamics, jax.tree.map(lambda leaf: jnp.asarray(leaf)[model], self.parameters)
        )

    def over_draws(
        self,
        score: Callable[[Walk, Array], Array],
        other: Callable[..., Array] | None = None,
        share: float = 0,
    ) -> Float[Array, "models policies ..."]:
        """Returns the mean score of walks whose means move a `share` of the way to `other`'s."""

        def mean_score(policy: Int[Array, ""], parameters: PyTree) -> Array:
            walk = partial(self._walk, partial(self.dynamics, parameters), other, share, policy)
            return jax.vmap(lambda draws: score(walk(draws), draws))(self.draws).mean(axis=0)

        def of_chunk(part: NonlinearControl) -> Float[Array, "models policies ..."]:
            each = jax.vmap(mean_score, (None, 0))
            return jax.lax.map(
                lambda k: each(k, part.parameters), jnp.arange(self.shape[1])
            ).swapaxes(0, 1)

        return map_chunks(of_chunk, self)

    def value_roundings(self) -> int:
        return 64 + self.draws.shape[0] + self.horizon

    def divergence_roundings(self, divergence: object) -> int:
        return self.value_roundings()

    def working_bytes(self) -> int:
        return super().working_bytes() + 3 * 8 * len(self) * self.draws.size

    def guarantee_obstacle(self) -> str:
        return "The rounds' brackets are for Monte Carlo estimates, so they certify no true regret."

    def reward_scale(self) -> float:
        return self.horizon

    def unscale(self, values: ArrayLike) -> Float[np.ndarray, "..."]:
        return self.horizon * super().unscale(values)

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if reward is not None:
            raise ValueError("reward is given, but follows from the states. Leave it out.")
        return Feedback(self.checked_states("observation", observation), np.zeros(0))

    def checked_states(self, name: str, given: object) -> Float[np.ndarray, "steps dimensions"]:
        """Validates the states of one episode. Errors call them `name`."""
        states = checks.array(name, given)
        checks.same_shape(name, states, "an episode's states", np.asarray(self.draws[0]))
        rule = "an episode starts at the class's initial state"
        noise = np.linalg.norm(self.spread, axis=1)
        close = np.isclose(states[0], self.initial, atol=1e-8 * np.minimum(noise, 1))
        checks.entries(f"{name}[0]", states[0], close, rule)
        return states

    def mismatch(self, other: ModelClass) -> str | None:
        if not isinstance(other, NonlinearControl):
            return super().mismatch(other)
        same_start = np.array_equal(other.initial, self.initial) and other.horizon == self.horizon
        if same_start and np.allclose(other.spread, self.spread, atol=0):
            return None
        return "its initial state, covariance or horizon differs"

    def align(self, truth: ModelClass) -> ModelClass:
        aligned = truth.replace(policies=self.policies, draws=self.draws)
        if not np.isfinite(aligned.values).all():
            raise ValueError("truth has no finite value under the class's policies. Bound it.")
        return aligned

    def _walk(
        self,
        dynamics: Callable[..., Array],
        other: Callable[..., Array] | None,
        share: float,
        policy: Int[Array, ""],
        draws: Float[Array, "steps dimensions"],
    ) -> Walk:
        def move(
            state: Float[Array, " dimensions"],
            now: tuple[Int[Array, ""], Float[Array, " dimensions"]],
        ) -> tuple[Float[Array, " dimensions"], Walk]:
            action = self.policies.act(policy, state, now[0])
            mean = dynamics(state, action)
            difference = jnp.zeros_like(mean) if other is None else other(state, action) - mean
            following = (mean + share * difference + dot(self.spread, now[1])).astype(state.dtype)
            paid = jnp.asarray(self.reward(state, action), state.dtype)
            return following, Walk(state, paid, dot(self.whitening, difference))

        _, walk = jax.lax.scan(move, as_float(self.initial), (jnp.arange(self.horizon), draws))
        return walk._replace(shifts=walk.shifts[:-1])


def _events(models: NonlinearControl, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events]:
    earlier, later = feedback.observation[:-1], feedback.observation[1:]
    actions = jax.vmap(partial(models.policies.act, policy))(earlier, jnp.arange(len(earlier)))

    def means_of(parameters: PyTree) -> Float[Array, "moves dimensions"]:
        return jax.vmap(partial(models.dynamics, parameters))(earlier, actions)

    means = dot(jax.vmap(means_of)(models.parameters), models.whitening.T)
    cells = policy * later.size + jnp.arange(later.size)
    return (Events.of(cells, dot(later, models.whitening.T), means),)


def hellinger_to(
    classes: tuple[NonlinearControl, NonlinearControl], index: Int[Array, ""]
) -> Float[Array, "models policies"]:
    """The root of two normal densities' product is a normal density halfway between, scaled.

    So the terms are bounded, non-negative, and exactly zero for equal models.
    """
    other = classes[1].mean_move(index)
    return classes[0].over_draws(
        lambda walk, _: -2 * jnp.expm1(-(walk.shifts**2).sum() / 8), other, 0.5
    )


@jax.jit
def _divergences(
    models: NonlinearControl, weights: Float[Array, " others"]
) -> Float[Array, "models policies"]:
    return models.hellinger_divergence(models, weights, mixture=False)


def values_for(
    models: NonlinearControl, reward: RewardFunction, parameters: Float[Tensor, "rewards ..."]
) -> Float[Array, "models rewards policies"]:
    """Estimates each policy's mean reward of a step, for each of the rewards."""
    return jax.lax.map(
        lambda row: models.replace(reward=partial(reward, row)).policy_values(), parameters
    ).swapaxes(0, 1)


@double_precision()
def require_valid_rewards(
    models: NonlinearControl, reward: RewardFunction, parameters: Float[np.ndarray, "rewards ..."]
) -> None:
    """Refuses a function that JAX cannot trace, or that leaves [0, 1] in a sampled episode."""
    states = models.initial + spaced_rows(np.asarray(models.draws)[:, 0]) @ models.spread.T
    first = jnp.zeros(len(states), int)
    actions = jax.vmap(models.policies.act)(first, states, first)
    shape = Snapshot("reward", reward, spaced_rows(parameters), states, actions).outputs.shape[1:]
    if shape:
        raise ValueError(f"reward returned shape {shape}, but must return one number.")
    if (faults := np.asarray(_reward_faults(models, reward, parameters)) > 0).any():
        number, model, policy = np.unravel_index(faults.argmax(), faults.shape)
        raise ValueError(
            f"reward leaves [0, 1] for reward_class[{number}], in model {model} under policy "
            f"{policy}. Squash it, as with exp(-cost)."
        )


@partial(jax.jit, static_argnums=1)
def _reward_faults(
    models: NonlinearControl, reward: RewardFunction, parameters: Float[Array, "rewards ..."]
) -> Float[Array, "rewards models policies"]:
    """Returns the shares of the episodes that have a bad reward."""

    def one_reward(row: Array) -> Float[Array, "models policies"]:
        paying = models.replace(reward=partial(reward, row))
        return paying.over_draws(lambda walk, _: ~jnp.all(is_mean(walk.rewards)))

    return jax.lax.map(one_reward, parameters)
