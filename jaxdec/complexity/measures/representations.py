"""Decouplable representations of a class of MDPs, and the DECs' bounds that follow from them
(Example 25, Definition F.12 and Propositions 26 to 30)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.measures import mdps
from jaxdec.complexity.measures.functions import decoupled, decoupling_dimension, decoupling_problem
from jaxdec.complexity.measures.measure import TIE, Measure, at_each, largest_over_steps
from jaxdec.complexity.measures.quadratic import Quadratic
from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import model_number, required_form
from jaxdec.models.bandits.duels import Duels
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.duels import TrajectoryDuels
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal, checked_goal
from jaxdec.objectives.model_free.infosets import best_policies
from jaxdec.objectives.model_free.value_functions import ValueFunctions, optimal_values

_MAX_OCCUPANCIES = 2**26


@dataclass(frozen=True, eq=False, repr=False)
class Representation:
    r"""Error functions that explain why models' values differ, and that the data can estimate.

    `decouplable_representation` returns one. For a reference model :math:`\bar M`, it has error
    functions :math:`\mathcal{E}_h^M(s, a)`, distributions :math:`q_h^M` of the state and action,
    and a constant :math:`L`, such that for all models :math:`M` and :math:`M'`,

    .. math::

        f^M(\pi_M) - f^{\bar M}(\pi_M) \le \sum_h \mathbb{E}_{q_h^M} \mathcal{E}_h^M,
        \qquad
        \sum_h \mathbb{E}_{q_h^{M'}} (\mathcal{E}_h^M)^2
        \le L \, D_{\mathrm{RL}}^2(\bar M(\pi_{M'}), M(\pi_{M'})).

    Here :math:`f^M` is the value in :math:`M`, and :math:`\pi_M` is its best policy. This is
    Definition 24 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Attributes:
        kind: `"bellman"` or `"tv"`, as in `decouplable_representation`.

    Example:
        >>> import jaxdec as jd
        >>> locks = jd.models.combination_lock(length=2)
        >>> representation = jd.measures.decouplable_representation(locks, "tv")
        >>> representation.kind, representation.constant
        ('tv', 8)
    """

    kind: str
    _models: TabularMDP

    def __repr__(self) -> str:
        return f"<The {self.kind} representation of {len(self._models):,} MDPs>"

    @property
    def constant(self) -> int:
        """The constant L, which is four times the horizon."""
        return 4 * self._models.horizon

    def errors(self, reference: int | str) -> Float[np.ndarray, "models steps states actions"]:
        """Returns each model's error functions against a reference model.

        Args:
            reference: The reference model's number or name.

        Returns:
            The exact errors, of shape `[models, steps, states, actions]`.

        Example:
            >>> import jaxdec as jd
            >>> locks = jd.models.combination_lock(length=2)
            >>> representation = jd.measures.decouplable_representation(locks, "tv")
            >>> float(representation.errors(0).max())
            1.0
        """
        models = self._models
        model = model_number("reference", reference, models)
        if self.kind == "bellman":
            return np.asarray(self._functions.q - self._functions.backup(models, model))[..., 0]
        errors = np.zeros((len(models), *models.layout))
        for step in range(models.horizon - 1):  # an episode ends with its last action
            moves = step_of(np.asarray(models.transitions), step)
            errors[:, step] = np.abs(moves - moves[model]).sum(axis=-1) / 2
        if models.rewards is None:
            return errors
        return errors + np.abs(models.rewards - models.rewards[model])

    def distributions(
        self, reference: int | str
    ) -> Float[np.ndarray, "policies steps states actions"]:
        """Returns the distributions of the state and action under which errors are averaged.

        Args:
            reference: The reference model's number or name.

        Returns:
            Exact occupancies in the reference model, of shape `[policies, steps, states, actions]`.
            The policies are all those listed for `"tv"`, and the models' best ones for `"bellman"`.

        Example:
            >>> import jaxdec as jd
            >>> locks = jd.models.combination_lock(length=2)
            >>> representation = jd.measures.decouplable_representation(locks, "tv")
            >>> representation.distributions(0)[0, 0].tolist()
            [[1.0, 0.0], [0.0, 0.0]]
        """
        model = model_number("reference", reference, self._models)
        return mdps.visits(self._models, model, np.asarray(self._models.policies)[self._policies])

    def dimension(self, gamma: ArrayLike) -> Measure[Float[np.ndarray, "*batch models policies"]]:
        """Computes the largest `decoupling_dimension` of the errors, over references and steps.

        Args:
            gamma: A positive number or an array of them, as in `decoupling_dimension`.

        Returns:
            A `Measure`, which is exact for a small class and otherwise a bracket. Its witness is a
            distribution over pairs of a model and one of `distributions`, of shape
            `[models, policies]`, at its `reference` and `step`.

        Example:
            >>> import jaxdec as jd
            >>> locks = jd.models.combination_lock(length=2)
            >>> representation = jd.measures.decouplable_representation(locks, "tv")
            >>> round(representation.dimension(gamma=1).upper, 3)
            0.25
        """
        return at_each(checks.positive("gamma", gamma), self._dimension_at)

    def _dimension_at(self, gamma: float) -> Measure[Float[np.ndarray, "models policies"]]:
        size = len(self._models)
        mdps.require_few_pairs(self._models, 32 * size, len(self._policies))

        @lru_cache(maxsize=1)
        def problems(model: int) -> list[tuple[Quadratic, float]]:
            errors, laws = mdps.by_step(self.errors(model)), mdps.by_step(self.distributions(model))
            return [
                (decoupling_problem(error, law), law.max(axis=0).sum())
                for error, law in zip(errors, laws, strict=True)
            ]

        def search(model: int, step: int) -> Measure:
            return decoupled(problems(model)[step][0], gamma)

        # By Cauchy and Schwarz, Example F.6 holds with a quarter of the coverability.
        ceilings = [
            [min(gamma * each.ceiling(gamma), covered / 4) for each, covered in problems(model)]
            for model in range(size)
        ]
        return largest_over_steps(np.arange(size), ceilings, search)

    @follows_user_code
    def bound(self, gamma: ArrayLike, goal: Goal = REGRET) -> float | Float[np.ndarray, " *batch"]:
        r"""Bounds the worst-case DEC from above, by the representation's `dimension`.

        With :math:`H` the horizon and :math:`L` the `constant`, :math:`\gamma` times the bound is:

        - For regret and PAC learning, :math:`6 L H \dim(\gamma / 6L) + 6 H` (Proposition 26).
        - For model estimation, :math:`L H \dim(\gamma / L)` if the models share their rewards, and
          otherwise :math:`45 L H \dim(\gamma / 15L)` (Proposition 28).
        - For reward-free learning, :math:`4 L H \dim(\gamma / 2L)` (Proposition 29).
        - For preferences, :math:`12 L H \dim(\gamma / 6L) + 12 d + 12`, where :math:`d` is the
          comparisons' centred decoupling dimension at :math:`\gamma` (Proposition 30).

        Where a statement and its proof differ, this follows the proof. Propositions 26 and 30 print
        :math:`\gamma / L` and :math:`\gamma / 6`. The proof of Proposition 28 swaps the two models,
        which with unknown rewards costs a factor of 3 in eq. 12 and 5 in Lemma A.6.

        Args:
            gamma: The price of information, a positive number or an array of them.
            goal: One of the five built-in goals. `"bellman"` serves only regret and PAC learning.

        Returns:
            An upper bound with the shape of `gamma`, which uses the `upper` of each dimension.

        Raises:
            ValueError: If a hypothesis fails. The models must share their initial law, and each
                one's rewards must total at most 1 along every other's trajectories. `"bellman"`
                also needs each model's optimal policy in the list.

        Example:
            >>> import jaxdec as jd
            >>> locks = jd.models.combination_lock(length=2)
            >>> representation = jd.measures.decouplable_representation(locks, "tv")
            >>> round(representation.bound(gamma=10_000), 4)
            0.0036
        """
        gammas, goal = checks.positive("gamma", gamma), checked_goal(goal)
        name = type(goal).__name__
        if goal.representation_terms(self._models, self.constant) is None:
            raise ValueError(f"goal is {name}, but the bounds cover the paper's five goals.")
        if self.kind != "tv" and not goal.scores_value_gaps():
            raise ValueError(f"goal {name} needs a strong representation. Use kind='tv'.")
        with double_precision():
            models, duels = _mdps_within(goal.decision_class(self._models))
        decided = replace(self, _models=models)
        if obstacle := _obstacle(models) or decided._value_obstacle():
            raise ValueError(f"models does not meet the proposition's hypotheses: {obstacle}.")
        terms = goal.representation_terms(models, decided.constant)
        assert terms is not None
        total = terms.factor * decided.dimension(gammas / terms.divisor).upper + terms.offset
        if duels is not None:
            total += 12 * decoupling_dimension(_comparisons(duels), gammas, centred=True).upper
        return total / gammas if gammas.ndim else float(total / gammas)

    @cached_property
    def _functions(self) -> ValueFunctions:
        return optimal_values(self._models)

    @cached_property
    def _policies(self) -> Int[np.ndarray, " policies"]:
        if self.kind == "tv":
            return np.arange(self._models.shape[1])
        return np.unique(best_policies(self._models.values))

    def _value_obstacle(self) -> str | None:
        """Returns why eq. 18 fails, or None. It holds if the best listed policies are optimal."""
        if self.kind == "tv":
            return None
        values = self._models.values
        best, places = best_policies(values), np.searchsorted(self._policies, best_policies(values))
        for model, model_values in enumerate(values):
            explained = (self.errors(model) * self.distributions(model)[places]).sum(axis=(1, 2, 3))
            if np.any(values.max(axis=1) - model_values[best] > explained + TIE):
                return (
                    "eq. 18 fails, since a model's best listed policy is not optimal. Use kind='tv'"
                )
        return None


def decouplable_representation(models: ModelClass, kind: str) -> Representation:
    r"""Builds a decouplable representation of a class of MDPs, which bounds its DECs.

    See Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation Coefficients". Below,
    :math:`\bar M` is the reference model, and :math:`P` and :math:`R` are transitions and mean
    rewards.

    Args:
        models: A class of MDPs.
        kind: Which error functions to use.

            - `"bellman"` takes the Bellman errors of each model's optimal values (Example 25),
              :math:`Q_h^M - R_h^{\bar M} - P_h^{\bar M} V_{h+1}^M`.
            - `"tv"` takes :math:`D_{\mathrm{TV}}(P_h^M, P_h^{\bar M}) + |R_h^M - R_h^{\bar M}|`
              (Definition F.12). This is a strong representation, which serves every built-in goal.

    Returns:
        A `Representation`, which computes nothing until one of its methods is called.

    Example:
        >>> import jaxdec as jd
        >>> jd.measures.decouplable_representation(jd.models.combination_lock(length=2), "bellman")
        <The bellman representation of 4 MDPs>
    """
    return Representation(checks.choice("kind", kind, ("bellman", "tv")), mdps.checked_mdps(models))


def coverability_constant(models: ModelClass, goal: Goal) -> float:
    """Returns gamma times the "tv" bound with coverability for its dimension, or infinity."""
    tabular = models.structure().form(TabularMDP)
    if tabular is None or not models.facts().has_standard_divergences or _obstacle(tabular):
        return math.inf
    terms = goal.representation_terms(tabular, Representation("tv", tabular).constant)
    if terms is None:
        return math.inf
    small = len(tabular) * tabular.policies.size <= _MAX_OCCUPANCIES
    covered = mdps.coverability(tabular).upper if small else math.prod(tabular.layout[1:])
    return terms.factor * float(covered) / 4 + terms.offset


def _mdps_within(decisions: ModelClass) -> tuple[TabularMDP, TrajectoryDuels | None]:
    """Returns the MDPs of a decision class, and the duels between their episodes if it has any."""
    pairs = decisions.structure().form(Duels)
    duels = None if pairs is None else pairs.structure().form(TrajectoryDuels)
    played = decisions if duels is None else duels.mdp.replace(rewards=None)
    return required_form("models", played, TabularMDP, "a class of MDPs"), duels


def _obstacle(models: TabularMDP) -> str | None:
    """Returns why the class fails the propositions' hypotheses, or None if it meets them."""
    if not models.facts().has_standard_divergences:
        return f"{type(models).__name__} redefines the values or divergences of an MDP"
    if np.ptp(models.initial, axis=0).any():
        return "its models have different initial laws. Add a first step that draws the state"
    if models.rewards is None:
        return None
    if models.planner().pooled().largest_totals(np.asarray(models.rewards)).max() > 1 + TIE:
        return "along one model's trajectory, another's rewards total over 1. Scale them down"
    return None


def _comparisons(duels: TrajectoryDuels) -> Float[np.ndarray, "models pairs"]:
    """Returns each model's chance of winning, for each distinct pair of trajectories."""
    count = len(duels.listed.states)
    checks.memory("The comparisons", 32.0 * len(duels) * count**2, "Shorten the horizon.")
    with double_precision():
        ready, models = jax.tree.map(jnp.asarray, duels), np.arange(len(duels))
        table = jax.lax.map(
            lambda model: ready.comparisons(model, ready.listed, ready.listed), models
        )
        return np.unique(np.asarray(table).reshape(len(duels), -1), axis=1)
