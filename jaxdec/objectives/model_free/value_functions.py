"""The functions that model-free learning estimates, and their Bellman residuals."""

from dataclasses import field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.records import Feedback


class ValueFunctions(Struct):
    """Each model's optimal Q-function, or in a hybrid class each policy's for each transition.

    A class that is not of MDPs has one step and one state, and its policies are the actions. A
    class that is not hybrid has one feature, which is the reward.

    Attributes:
        q: The Q-functions.
        later: The next step's state values, which are zero after the last step.
        start: The value of a whole episode.
        features: In a hybrid class, what stands in for the rewards.
        one_step: Whether the class is not of MDPs.
    """

    q: Float[Tensor, "functions steps states actions features"]
    later: Float[Tensor, "functions steps states features"]
    start: Float[Tensor, "functions features"]
    features: Float[Tensor, "steps states actions features"] | None = None
    one_step: bool = field(default=False, metadata=STATIC)

    @classmethod
    def of(cls, models: ModelClass, values: Float[Tensor, "models policies"]) -> "ValueFunctions":
        """Builds the functions. The class's arrays and `values` are all NumPy's, or all JAX's."""
        if (mdps := models.structure().form(TabularMDP)) is None:
            nothing = np.zeros((len(values), 1, 1, 1))
            best = values.max(axis=1, keepdims=True)
            return cls(values[:, None, None, :, None], nothing, best, one_step=True)
        if (hybrid := models.structure().form(HybridMDP)) is None:
            return optimal_values(mdps)
        kernels, features = slice(None, None, hybrid.reward_count), hybrid.features
        moves, initial = hybrid.transitions[kernels], hybrid.initial[kernels]
        size = 16.0 * len(hybrid.policies) * len(moves) * features.size
        checks.memory("The value functions", size, "Use fewer policies or transitions.")
        each = (
            _backwards(moves, initial, features[None], hybrid.horizon, policy)
            for policy in hybrid.policies
        )
        q, later, start = map(array_module(values).concatenate, zip(*each, strict=True))
        return cls(q, later, start, features)

    def take(self, indices: Int[Tensor, " chosen"]) -> Self:
        return self.replace(q=self.q[indices], later=self.later[indices], start=self.start[indices])

    def signatures(self) -> Float[np.ndarray, "functions entries"]:
        """Returns a row for each function, with all that tells it from another."""
        return np.hstack([self.q.reshape(len(self.q), -1), self.start])

    def backup(
        self, models: TabularMDP, model: int | Int[Tensor, ""]
    ) -> Float[Tensor, "functions steps states actions features"]:
        """Returns every function's Bellman backup under one model."""
        xp = array_module(self.q)
        later = xp.moveaxis(self.later, 0, -2).reshape(*self.later.shape[1:3], -1)
        steps = np.minimum(np.arange(models.horizon), models.transitions.shape[1] - 1)
        moves = models.transitions[model][steps].reshape(len(steps), -1, later.shape[1])
        ahead = (moves @ later).reshape(*self.q.shape[1:4], len(self.q), -1)
        paid = _rewards(models)[model][..., None] if self.features is None else self.features
        return paid + xp.moveaxis(ahead, -2, 0)

    def observed(
        self, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[Float[Array, "functions steps features"], Float[Array, "functions steps features"]]:
        """Returns each function's predictions and targets, whose difference is Lemma 8's loss."""
        q, later = jnp.asarray(self.q), jnp.asarray(self.later)
        if self.one_step:
            predicted = q[:, :, 0, policy]
            return predicted, jnp.full_like(predicted, jnp.sum(feedback.reward))
        parts = jax.tree.leaves(feedback.observation, lambda node: isinstance(node, Trajectory))
        (states, actions), steps = parts[0], np.arange(q.shape[1])
        paid = jnp.asarray(feedback.reward, q.dtype)[:, None]
        if self.features is not None:
            paid = jnp.asarray(self.features)[steps, states, actions]
        return q[:, steps, states, actions], paid + later[:, steps, jnp.roll(states, -1)]


def optimal_values(models: TabularMDP) -> ValueFunctions:
    """Returns each model's optimal Q-function."""
    rewards = _rewards(models)[..., None]
    return ValueFunctions(*_backwards(models.transitions, models.initial, rewards, models.horizon))


def _rewards(models: TabularMDP) -> Float[Tensor, "models steps states actions"]:
    if models.rewards is None:
        raise ValueError(
            f"models has no Bellman errors, since {models.structure().missing_rewards}."
        )
    return models.rewards


def kernel_models(models: ModelClass) -> Int[np.ndarray, " transitions"]:
    """Returns every model's number, or in a hybrid class the first with each transition."""
    return np.arange(0, len(models), rewards_per_kernel(models))


def rewards_per_kernel(models: ModelClass) -> int:
    """Returns how many consecutive models share a transition: one, unless the class is hybrid."""
    return 1 if (hybrid := models.structure().form(HybridMDP)) is None else hybrid.reward_count


def _backwards(
    transitions: Tensor,
    initial: Tensor,
    rewards: Tensor,
    horizon: int,
    policy: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the arrays of `ValueFunctions`, for `policy` or else for the greedy one."""
    xp = array_module(transitions)
    values, q, later = xp.zeros((*initial.shape, rewards.shape[-1]), transitions.dtype), [], []
    for step in reversed(range(horizon)):
        later.append(values)
        q.append(step_of(rewards, step) + step_of(transitions, step) @ values[:, None])
        values = q[-1].max(axis=2) if policy is None else (policy[step, ..., None] * q[-1]).sum(2)
    start = (initial[..., None] * values).sum(axis=1)
    return xp.stack(q[::-1], axis=1), xp.stack(later[::-1], axis=1), start
