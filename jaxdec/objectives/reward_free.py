"""Reward-free learning (Chen, Mei and Bai, Definition 11)."""

from dataclasses import KW_ONLY, field
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.models import planning, recursions
from jaxdec.models.base import ModelClass
from jaxdec.models.mdp import TabularMDP
from jaxdec.models.reward_scale import Scale, require_unit_totals, tightest_scale
from jaxdec.models.tabular import optimal_policies, step_tables
from jaxdec.objectives.exploring import ExploringGame
from jaxdec.objectives.goal import Goal
from jaxdec.solvers.game import Game


class RewardFree(Goal):
    """Explore an MDP without rewards, then plan for any reward of a class. The output is [R, K].

    Attributes:
        reward_class: [R, H, S, A], or [R, S, A] if stationary. The models' own rewards are unused.
        rescale: As in `tabular_mdp`, with one scale for all the rewards.
    """

    reward_class: Any
    _: KW_ONLY
    rescale: bool = field(default=False, metadata=STATIC)

    separate_output: ClassVar[bool] = True
    observes_rewards: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._store(
            reward_class=checks.parameter(checks.array, "reward_class", self.reward_class),
            rescale=checks.flag("rescale", self.rescale),
        )

    def decision_class(self, models: ModelClass) -> ModelClass:
        if not isinstance(models, TabularMDP):
            raise ValueError(
                f"goal RewardFree needs MDPs, but models is a {type(models).__name__}. Build the "
                "class with tabular_mdp or from_gymnasium."
            )
        tables = step_tables("reward_class", self.reward_class, models.policies.shape[1:])
        dynamics = models.transitions, models.initial, models.horizon
        each = [np.broadcast_to(table, (len(models), *table.shape)) for table in tables]
        if self.rescale:
            offset = min(tightest_scale(table, *dynamics).offset for table in each)
            totals = (planning.largest_totals(*dynamics[:2], t - offset, dynamics[2]) for t in each)
            scale = Scale(offset, float(max(map(np.max, totals))) or 1.0)
        else:
            scale = Scale()
            for index, table in enumerate(each):
                require_unit_totals(f"reward_class[{index}] in models", table, *dynamics)
        models = models.replace(rewards=None, scale=scale, trajectories=None)
        if not models.extendable:
            return models
        optimal = optimal_policies(*dynamics[:2], map(scale.apply, tables[:, None]), dynamics[2])
        listed = planning.distinct(np.concatenate([models.policies, optimal]), *dynamics[:2])
        names = models.policy_names
        names = names and names + tuple(f"policy {k}" for k in range(len(names), len(listed)))
        return models.replace(policies=listed, policy_names=names, extendable=False)

    def losses(self, models: ModelClass, truths: ModelClass) -> Array:
        """[len(truths), R, K]: each reward has its own output."""
        if not (isinstance(models, TabularMDP) and isinstance(truths, TabularMDP)) or (
            models.rewards is not None
        ):
            raise ValueError("In the pure layer, pass RewardFree's decision_class(models).")
        transitions, initial, policies = truths.dynamics()
        tables = jnp.reshape(self.reward_class, (len(self.reward_class), -1, *policies.shape[2:]))
        scaled = jnp.clip((tables - models.scale.offset) / models.scale.unit, 0, 1)
        values = recursions.values_for_rewards(
            transitions, initial, policies, scaled.astype(policies.dtype)
        )
        return values.max(axis=-1, keepdims=True) - values

    def game(self, tables: Array, penalty: Array) -> Game:
        _, rewards, policies = tables.shape
        blocks = (policies,) * (1 + rewards)
        return _RewardFreeGame(penalty, self.largest_loss(tables), tables, blocks=blocks)

    def output(self, x: Array, policies: int) -> Array:
        return x[policies:].reshape(-1, policies)

    def suboptimality(self, losses: Array, output: Array) -> Array:
        return (losses[0] * output).sum(axis=-1).max()

    def best_outputs(self, models: ModelClass) -> tuple[Array, int]:
        return self.losses(models, models).argmin(axis=-1), models.shape[1]


def reward_number(reward: Any, reward_class: np.ndarray) -> int:
    """The position in `reward_class` of a reward, given as its table or its number."""
    table = checks.array("reward", reward)
    if table.ndim == 0:
        return checks.integer("reward", reward, most=len(reward_class) - 1)
    if table.shape[-2:] == reward_class.shape[-2:]:
        for number, known in enumerate(reward_class):
            comparable = table.ndim != known.ndim or table.shape == known.shape
            if comparable and np.allclose(table, known, rtol=1e-6, atol=1e-12):
                return number
    raise ValueError(
        f"reward is not in the goal's reward_class, of shape {reward_class.shape}. Pass one of its "
        "rewards or its number, or run again with this one added."
    )


class _RewardFreeGame(ExploringGame):
    losses: Array  # [N, R, K]

    @property
    def criteria(self) -> int:
        return self.losses.shape[1]

    def losses_of(self, output: Array) -> Array:
        return (self.losses * output.reshape(self.losses.shape[1:])).sum(axis=-1)

    def losses_under(self, nu: Array) -> Array:
        return (nu[..., None] * self.losses).sum(axis=0).ravel()

    def chosen_losses(self, models: Array, criteria: Array, outputs: Array) -> Array:
        rewards, policies = jnp.divmod(outputs, self.losses.shape[2])
        return jnp.where(
            criteria[:, None] == rewards, self.losses[models, criteria][:, policies], 0
        )
