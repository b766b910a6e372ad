"""Reward-free learning (Chen, Mei and Bai, Definition 11)."""

import math
from dataclasses import KW_ONLY, field
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.base import ModelClass
from jaxdec.models.control.nonlinear import (
    NonlinearControl,
    RewardFunction,
    require_valid_rewards,
    values_for,
)
from jaxdec.models.episodic.arguments import step_tables
from jaxdec.models.episodic.availability import filled
from jaxdec.models.episodic.base import Episodic
from jaxdec.models.episodic.reward_scale import checked_scale, warn_if_flattened
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.goals.base import ExploringGame, Goal, RepresentationTerms
from jaxdec.solvers.game import Game


class RewardFree(Goal):
    r"""Explore without seeing rewards, and then plan for any reward of a known class.

    `output` has shape `[R, K]`: for each of the R rewards, a distribution :math:`q_r` over the K
    policies. Its score is the regret of the worst reward,

    .. math::

        \mathrm{SubOpt}_M(q) = \max_r \left[ \max_\pi f^{M, r}(\pi)
        - \mathbb{E}_{\pi \sim q_r} f^{M, r}(\pi) \right],

    where :math:`f^{M, r}` is the value under the transitions of :math:`M` and reward :math:`r`. The
    coefficient is the RFDEC, Definition 11 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients".

    The class must be of MDPs, POMDPs or nonlinear control, and its own rewards are unused. If a
    class of MDPs or POMDPs was built without `policies`, the list gains each reward's optimal ones,
    so read a result's `policies`. For control, the values are Monte Carlo estimates.
    After exploring, `Runs.plan` and `Agent.plan` return the distribution for one reward.

    Args:
        reward_class: The mean rewards, of shape `[R, steps, states, actions]`, or
            `[R, states, actions]` if they are the same at every step. For nonlinear control, it
            holds each reward's parameters, `[R, ...]`.
        rescale: Whether to rescale the rewards as `jd.models.tabular_mdp` does, with one scale for
            all of them. It is not for nonlinear control.
        reward: For nonlinear control only, a JAX function from one row of `reward_class`, a state
            and an action to a number in [0, 1]. A value is its mean over the steps. `plan` takes a
            row or its number, and reads a single number as a row's number.

    Example:
        Each of two rewards pays for one action at the last step.

        >>> import jaxdec as jd
        >>> import numpy as np
        >>> rewards = np.zeros((2, 2, 2, 2))
        >>> rewards[:, -1, 0] = np.eye(2)
        >>> locks = jd.models.combination_lock(length=2)
        >>> solution = jd.dec(locks, gamma=0.1, reference=0, goal=jd.goals.RewardFree(rewards))
        >>> print(solution.value.round(3), solution.output.shape)
        0.4 (2, 4)
    """

    reward_class: Float[Tensor, "rewards ..."]
    _: KW_ONLY
    rescale: bool = field(default=False, metadata=STATIC)
    reward: RewardFunction | None = field(default=None, metadata=STATIC)

    separate_output: ClassVar[bool] = True
    observes_rewards: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._store(
            reward_class=checks.parameter(checks.array, "reward_class", self.reward_class),
            rescale=checks.flag("rescale", self.rescale),
        )
        if self.reward is None:
            return
        if not callable(self.reward):
            kind = type(self.reward).__name__
            raise ValueError(f"reward is a {kind}, but must be a JAX function.")
        if self.rescale:
            raise ValueError("rescale is only for tables. Have reward return a number in [0, 1].")
        if not np.ndim(self.reward_class):
            raise ValueError("reward_class is one number, but must have a row for each reward.")

    @follows_user_code
    def decision_class(self, models: ModelClass) -> ModelClass:
        """Returns the class without its rewards, on the scale of `reward_class`.

        A class of nonlinear control shows no rewards, and is returned as it is.
        """
        if (control := models.structure().form(NonlinearControl)) is not None:
            if self.reward is None:
                raise ValueError(
                    "goal RewardFree needs a function for nonlinear control, since its states are "
                    "continuous. Pass reward=, and each reward's parameters as reward_class."
                )
            require_valid_rewards(control, self.reward, np.asarray(self.reward_class))
            return control
        if self.reward is not None:
            raise ValueError(
                f"reward is only for nonlinear control, but models is a {type(models).__name__}. "
                "Leave it out, and pass the rewards' tables as reward_class."
            )
        if (episodic := models.structure().form(Episodic)) is None:
            raise ValueError(
                "goal RewardFree needs MDPs, POMDPs or control, since its rewards depend on one "
                f"player's states and actions, but models is a {type(models).__name__}. Build the "
                "class with tabular_mdp, contextual_bandit, pomdp or nonlinear_control."
            )
        models = episodic
        tables = step_tables("reward_class", np.asarray(self.reward_class), models.layout)
        tables, planner = filled(tables, models.available), models.planner()
        each = {
            f"reward_class[{index}] in models": np.broadcast_to(table, (len(models), *table.shape))
            for index, table in enumerate(tables)
        }
        scale = checked_scale(each, planner, self.rescale)
        warn_if_flattened("reward_class", tables, scale)
        models, listed = models.replace(rewards=None, scale=scale), models.policies
        if models.extendable:
            optimal = planner.optimal_policies(map(scale.for_planning, tables[:, None]))
            listed = planner.distinct(np.concatenate([listed, optimal]))
        names = models.policy_names
        names = names and names + tuple(f"policy {k}" for k in range(len(names), len(listed)))
        return models.with_policies(listed).replace(policy_names=names)

    def losses(
        self, models: ModelClass, truths: ModelClass
    ) -> Float[Array, "truths rewards policies"]:
        """Returns each policy's regret for each reward, under each truth."""
        control = truths.structure().form(NonlinearControl)
        if self.reward is not None and control is not None:
            values = values_for(control, self.reward, self.reward_class)
            return values.max(axis=-1, keepdims=True) - values
        known, true = models.structure().form(Episodic), truths.structure().form(Episodic)
        if known is None or true is None or known.rewards is not None:
            raise ValueError("In the pure layer, pass RewardFree's decision_class(models).")
        tables = jnp.reshape(self.reward_class, (len(self.reward_class), -1, *true.layout[1:]))
        scaled = jnp.clip((tables - known.scale.offset) / known.scale.unit, 0, 1)
        values = true.values_for(scaled.astype(true.dtype))
        return values.max(axis=-1, keepdims=True) - values

    def game(
        self,
        tables: Float[Array, "models rewards policies"],
        penalty: Float[Array, "models policies"],
    ) -> Game:
        _, rewards, policies = tables.shape
        blocks = (policies,) * (1 + rewards)
        return _RewardFreeGame(penalty, self.largest_loss(tables), tables, blocks=blocks)

    def output(
        self, x: Float[Array, " columns"], policies: int
    ) -> Float[Array, "rewards policies"]:
        return x[policies:].reshape(-1, policies)

    def suboptimality(
        self, losses: Float[Array, "1 rewards policies"], output: Float[Array, "rewards policies"]
    ) -> Float[Array, ""]:
        return (losses[0] * output).sum(axis=-1).max()

    def best_outputs(self, models: ModelClass) -> tuple[Int[Array, "models rewards"], int]:
        return self.losses(models, models).argmin(axis=-1), models.shape[1]

    def planning_rewards(self) -> Float[Tensor, "rewards ..."]:
        return self.reward_class

    def has_stable_losses(self) -> bool:
        return True

    def policy_count_rate(self, models: ModelClass, divergence: str, mixture: bool) -> float:
        return models.shape[1] if models.facts().has_standard_divergences else math.inf

    def representation_terms(self, mdps: TabularMDP, constant: int) -> RepresentationTerms:
        return RepresentationTerms(4 * constant * mdps.horizon, 0, 2 * constant)


def reward_number(reward: object, reward_class: Float[np.ndarray, "rewards ..."]) -> int:
    """Returns the position in `reward_class` of a reward, given as its table or its number."""
    table = checks.array("reward", reward)
    if table.ndim == 0:
        return checks.integer("reward", reward, most=len(reward_class) - 1)
    shape = reward_class.shape[1:]
    if table.shape[-2:] == shape[-2:] and (table.ndim != len(shape) or table.shape == shape):
        number = int(np.argmin([np.abs(table - known).max() for known in reward_class]))
        known = reward_class[number]
        # A copy may have been rounded, but not by a part of what tells the rewards apart.
        rounding = 1e-6 * np.abs(known) + 1e-12 * min(1, np.abs(reward_class).max())
        if np.all(np.abs(table - known) <= rounding.clip(max=1e-3 * np.ptp(reward_class) or None)):
            return number
    raise ValueError(
        f"reward is not in the goal's reward_class, of shape {reward_class.shape}. Pass one of its "
        "rewards or its number, or run again with this one added."
    )


class _RewardFreeGame(ExploringGame):
    losses: Float[Array, "models rewards policies"]

    @property
    def criteria(self) -> int:
        return self.losses.shape[1]

    def losses_of(self, output: Float[Array, " outputs"]) -> Float[Array, "models criteria"]:
        return (self.losses * output.reshape(self.losses.shape[1:])).sum(axis=-1)

    def losses_under(self, nu: Float[Array, "models criteria"]) -> Float[Array, " outputs"]:
        return (nu[..., None] * self.losses).sum(axis=0).ravel()

    def chosen_losses(
        self,
        models: Int[Array, " height"],
        criteria: Int[Array, " height"],
        outputs: Int[Array, " width"],
    ) -> Float[Array, "height width"]:
        rewards, policies = jnp.divmod(outputs, self.losses.shape[2])
        return jnp.where(
            criteria[:, None] == rewards, self.losses[models, criteria][:, policies], 0
        )
