"""Preference-based learning (Chen, Mei and Bai, Definition 19)."""

import math
from dataclasses import field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot, relative_rounding
from jaxdec.core.bits import extremes
from jaxdec.core.resources import double_precision
from jaxdec.core.shapes import checked_shape
from jaxdec.core.struct import STATIC
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.bandits.duels import DuelingBandit, Duels, checked_win_rates, pair_names
from jaxdec.models.base import ModelClass
from jaxdec.models.control.duels import ControlDuels
from jaxdec.models.control.nonlinear import NonlinearControl
from jaxdec.models.episodic.base import Episodic
from jaxdec.models.episodic.duels import Comparison, Episode, TrajectoryDuels, win_rate
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.goals.base import Goal, RepresentationTerms
from jaxdec.solvers.game import Game

_MAX_COMPARED = 2048  # listed trajectories, each of which is compared with every other


class Preference(Goal):
    r"""Learn from comparisons alone, and play pairs of policies that no policy is preferred to.

    A round plays an ordered pair of policies, and shows which was preferred. With :math:`C^M` the
    chance that one policy beats another in model :math:`M`, the score of :math:`p` is

    .. math::

        \mathrm{SubOpt}_M(p) = \max_{\pi^*} \; \mathbb{E}_{(\pi_1, \pi_2) \sim p}
        \left[ C^M(\pi^*, \pi_1) + C^M(\pi^*, \pi_2) - 1 \right].

    With K policies, `p` has :math:`K^2` entries, of which the pair (i, j) is number `i * K + j`.
    `output` is `p`. The coefficient is the PBDEC, Definition 19 of Chen, Mei and Bai, "Unified
    Algorithms for RL with Decision-Estimation Coefficients".

    Rounds show no rewards. For a bandit, an `Agent` observes 1 if the first arm won, and 0 if not.
    For MDPs it observes `(first trajectory, second trajectory, 1 or 0)`. Comparisons of
    trajectories are exact, by listing at most 2,048 of them, and do not take `mixture=True`. For
    nonlinear control it observes the two episodes' states and the verdict. There the chances are
    Monte Carlo estimates, and `mixture=True` is not available either.

    Args:
        comparison: The chance that the first of two trajectories, or of a bandit's arms, wins. A
            dueling bandit has its own chances, and ignores this.

            - `"btl"` is the Bradley-Terry-Luce model: the logistic function of the lead in total
              mean reward, in your units.
            - `"linear"` is (1 + lead) / 2, with rewards on the scale [0, 1] (eq. 17).
            - For MDPs and control, a JAX function `(first, second)` returns one number. Each
              episode has `states`, `actions` and mean `rewards`, with an entry for each step. The
              chances for the two orders must sum to one.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> solution = jd.dec(models, gamma=1, reference=0, goal=jd.goals.Preference())
        >>> print(solution.value.round(3), solution.p.shape)
        0.058 (4,)
    """

    comparison: Comparison = field(default="btl", metadata=STATIC)

    observes_rewards: ClassVar[bool] = False
    in_reward_units: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.comparison):
            checks.choice("comparison", self.comparison, ("btl", "linear"))

    @follows_user_code
    def decision_class(self, models: ModelClass) -> ModelClass:
        """Returns the class whose policies are the ordered pairs of those of `models`."""
        if (duels := models.structure().form(Duels)) is not None:
            return duels
        size, policies = models.shape
        checks.memory("The pairs of policies", 32 * size * policies**2, "Use fewer policies.")
        if (episodic := models.structure().form(Episodic)) is not None:
            duels = self._compare_trajectories(episodic)
        elif (control := models.structure().form(NonlinearControl)) is not None:
            duels = ControlDuels.of(control, self.comparison)
        elif models.structure().shows_reward_alone and isinstance(self.comparison, str):
            means = models.values
            with double_precision():
                rates = win_rate(self.comparison, means[:, :, None] - means[:, None], 1)
                duels = DuelingBandit(np.asarray(rates))
        else:
            raise ValueError(
                f"goal Preference cannot compare the policies of a {type(models).__name__} in this "
                "way: it compares a bandit's means, or one player's episodes. Build a "
                "dueling_bandit from the chances of winning, or a tabular_mdp."
            )
        names = pair_names(models.policy_names)
        return duels.replace(model_names=models.model_names, policy_names=names)

    def losses(
        self, models: ModelClass, truths: ModelClass
    ) -> Float[Array, "truths opponents policies"]:
        """Returns by how much each opponent's chance of beating each policy exceeds a half."""
        if (duels := truths.structure().form(Duels)) is None:
            raise ValueError("In the pure layer, pass Preference's decision_class(models).")
        return duels.win_rates() - 0.5

    def largest_loss(self, tables: Float[Array, "models opponents policies"]) -> Float[Array, ""]:
        return 2 * jnp.abs(tables).max()

    def game(
        self,
        tables: Float[Array, "models opponents policies"],
        penalty: Float[Array, "models pairs"],
    ) -> Game:
        return _PairGame(tables, penalty, self.largest_loss(tables))

    def suboptimality(
        self, losses: Float[Array, "1 opponents policies"], output: Float[Array, " pairs"]
    ) -> Float[Array, ""]:
        return dot(losses[0], _appearances(output, losses.shape[1])).max()

    def best_outputs(self, models: ModelClass) -> tuple[Int[Array, " models"], int]:
        return models.policy_values().argmax(axis=1), models.shape[1]

    def comparisons_per_value(self, models: ModelClass) -> int:
        return models.shape[1] if models.structure().form(Duels) is None else 1

    def has_stable_losses(self) -> bool:
        return True

    def policy_count_rate(self, models: ModelClass, divergence: str, mixture: bool) -> float:
        return math.isqrt(models.shape[1]) if models.facts().has_standard_divergences else math.inf

    def representation_terms(self, mdps: TabularMDP, constant: int) -> RepresentationTerms:
        # Proposition 30 prints the divisor 6, but its proof gives 6 L.
        return RepresentationTerms(12 * constant * mdps.horizon, 12, 6 * constant)

    def _compare_trajectories(self, models: Episodic) -> TrajectoryDuels:
        if isinstance(self.comparison, str) and (missing := models.structure().missing_rewards):
            raise ValueError(f"comparison={self.comparison!r} cannot judge this class: {missing}.")
        duels = TrajectoryDuels(models.enumerated(_MAX_COMPARED), self.comparison)
        if duels.mdp.trajectories is None or len(duels.listed.states) > _MAX_COMPARED:
            raise ValueError(
                f"goal Preference lists the trajectories, and this class has over "
                f"{_MAX_COMPARED:,}. Shorten the horizon, or use fewer policies."
            )
        if callable(self.comparison):
            with double_precision():
                for model in range(len(models)):
                    rates = np.asarray(_checked_comparisons(duels, model))
                    name = f"comparison, in model {model}, of trajectories"
                    checked_win_rates(name, checks.array(name, rates, "first, second"))
        return duels


@jax.jit
def _checked_comparisons(duels: TrajectoryDuels, model: int) -> Float[Array, "first second"]:
    """Returns what a user's comparison says of each two trajectories, in one model."""

    def compare(first: Episode, second: Episode) -> Float[Array, ""]:
        assert callable(duels.comparison)
        meaning = "the chance that the first episode is preferred"
        return checked_shape("comparison", duels.comparison(first, second), (), meaning)

    return duels.replace(comparison=compare).comparisons(model, duels.listed, duels.listed)


def _appearances(pairs: Float[Array, " pairs"], policies: int) -> Float[Array, " policies"]:
    """Returns how often each policy appears in a pair, on either side."""
    square = pairs.reshape(policies, policies)
    return square.sum(axis=0) + square.sum(axis=1)


class _PairGame(Game):
    """A game with a row for each model and opponent, and a column for each pair of policies."""

    advantages: Float[Array, "models opponents policies"]
    penalty: Float[Array, "models pairs"]
    largest_loss: Float[Array, ""]

    @property
    def shape(self) -> tuple[int, int]:
        size, policies, _ = self.advantages.shape
        return size * policies, policies**2

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        size, policies, _ = self.advantages.shape
        losses = dot(self.advantages.reshape(-1, policies), _appearances(x, policies))
        return (losses.reshape(size, policies) - dot(self.penalty, x)[:, None]).ravel()

    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        size, policies, _ = self.advantages.shape
        single = dot(nu, self.advantages.reshape(-1, policies))
        penalty = dot(nu.reshape(size, policies).sum(axis=1), self.penalty)
        return (single[:, None] + single).ravel() - penalty

    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        least, most = extremes(self.penalty)
        return -self.largest_loss - most, self.largest_loss - least

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        models, opponents = jnp.divmod(indices, self.advantages.shape[1])
        single = self.advantages[models, opponents]
        pairs = single[:, :, None] + single[:, None]
        return pairs.reshape(len(indices), -1) - self.penalty[models]

    def submatrix(
        self, rows: Int[Array, " height"], columns: Int[Array, " width"]
    ) -> Float[Array, "height width"]:
        models, opponents = jnp.divmod(rows, self.advantages.shape[1])
        first, second = jnp.divmod(columns, self.advantages.shape[1])
        single = self.advantages[models, opponents]
        return single[:, first] + single[:, second] - self.penalty[models[:, None], columns]

    def entry_error(self, magnitude: Float[Array, ""]) -> Float[Array, ""]:
        # Products sum the losses and the penalties apart, so they can cancel.
        terms = 2 * (self.advantages.shape[0] + self.shape[1])
        return 2 * self.largest_loss * relative_rounding(terms, magnitude.dtype)
