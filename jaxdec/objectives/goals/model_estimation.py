"""All-policy model estimation (Chen, Mei and Bai, Definition 14)."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import dot, sparse_sum
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.core.struct import Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.goals.base import ExploringGame, Goal, RepresentationTerms
from jaxdec.solvers.game import Game

_MAX_STORED = 2**22  # past this many, distances that are cheap are computed on demand
# Up to this size one dense product beats a loop over the support.
_MAX_MULTIPLIED = 2**17
_ROWS_AT_ONCE = 16  # bounds the memory of distances that are computed on demand


class _Distances(Struct):
    """The distance from each model to each estimate. A row is a model and a policy.

    Attributes:
        largest: The largest distance.
        stored: The distances, or None if there are so many that they are computed on demand.
        lower: Lower bounds on them, where `stored` holds only upper bounds.
    """

    models: ModelClass
    largest: Float[Array, ""]
    stored: Float[Array, "estimates rows"] | None
    lower: Float[Array, "estimates rows"] | None

    def to_estimate(self, estimate: Int[Array, ""]) -> Float[Array, " rows"]:
        """Returns the distance from every row to one estimate."""
        if self.stored is not None:
            return self.stored[estimate]
        return _l1_divergence(self.models, self.models.take(estimate[None])).ravel()

    def of_row(self, row: Int[Array, ""]) -> Float[Array, " estimates"]:
        """Returns the distance from one row to every estimate."""
        return self.chosen(row[None], jnp.arange(len(self.models)))[0]

    def chosen(
        self, rows: Int[Array, " height"], estimates: Int[Array, " width"]
    ) -> Float[Array, "height width"]:
        if self.stored is not None:
            return self.stored[estimates, rows[:, None]]
        others = self.models.take(estimates)

        def one_row(row: Array) -> Array:
            model, policy = jnp.divmod(row, self.models.shape[1])
            return self.models.take(model[None]).l1_divergence(others)[0, :, policy]

        return jax.lax.map(one_row, rows, batch_size=min(_ROWS_AT_ONCE, len(rows)))

    def mean_to(self, weights: Float[Array, " estimates"]) -> Float[Array, "models policies"]:
        """Returns the distances averaged over the estimates."""
        if self.stored is not None and self.stored.size <= _MAX_MULTIPLIED:
            return dot(weights, self.stored).reshape(self.models.shape)
        return sparse_sum(_Distances.to_estimate, self, weights).reshape(self.models.shape)

    def mean_from(self, weights: Float[Array, " rows"]) -> Float[Array, " estimates"]:
        """Returns the distances averaged over the rows."""
        if self.stored is not None and self.stored.size <= _MAX_MULTIPLIED:
            return dot(self.stored, weights)
        return sparse_sum(_Distances.of_row, self, weights)


class ModelEstimation(Goal):
    r"""Explore at no cost, and then estimate the model's behaviour under every listed policy.

    `output` is weights :math:`q` on the N models. Its score is the mean distance from the truth,
    under the worst policy:

    .. math::

        \mathrm{SubOpt}_M(q) = \max_\pi \; \mathbb{E}_{\hat M \sim q} \left[
        D_{\mathrm{TV}}(P^M(\pi), P^{\hat M}(\pi))
        + \mathbb{E}_{o \sim P^M(\pi)} \| R^M(o) - R^{\hat M}(o) \|_1 \right],

    where :math:`P` is the law of the observations, and :math:`R` is their mean rewards. The
    coefficient is the AMDEC, Definition 14 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". Its cost grows as :math:`N^2`. Runs and agents also project
    the output to one model, their `estimate`.

    For MDPs, total variation is exact when the trajectories can be listed. There may be at most
    65,536, and at most :math:`2^{25} / (N + K + N H)` for K policies and H steps. Past that,
    `lower` and `upper` come from two games, built on Le Cam's bounds by Hellinger distance. The
    bracket then holds but is wide, and so warns, and a run's scores are upper bounds.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> solution = jd.dec(models, gamma=1, reference=0, goal=jd.goals.ModelEstimation())
        >>> print(solution.value.round(3), solution.output.round(3))
        0.105 [0.65 0.35]
    """

    separate_output: ClassVar[bool] = True
    in_reward_units: ClassVar[bool] = False
    outputs_model_weights: ClassVar[bool] = True

    def decision_class(self, models: ModelClass) -> ModelClass:
        return models.enumerated()

    def losses(
        self, models: ModelClass, truths: ModelClass
    ) -> Float[Array, "truths policies models"]:
        """Returns the distance from each truth to each model, with the policies as criteria."""
        return _l1_divergence(truths, models).transpose(0, 2, 1)

    def prepare(self, models: ModelClass) -> _Distances:
        size, policies = models.shape
        if models.pairwise or size**2 * policies <= _MAX_STORED:
            stored, lower = jax.tree.map(
                lambda table: table.transpose(1, 0, 2).reshape(size, -1),
                (_l1_divergence(models, models), models.l1_lower_bound(models)),
            )
            return _Distances(models, stored.max(), stored, lower)
        distances = _Distances(models, jnp.zeros(()), None, None)

        def widen(estimate: Array, largest: Array) -> Array:
            return jnp.maximum(largest, distances.to_estimate(estimate))

        first = distances.to_estimate(jnp.int32(0))
        return distances.replace(largest=jax.lax.fori_loop(1, size, widen, first).max())

    def lower_tables(self, tables: _Distances) -> _Distances | None:
        return None if tables.lower is None else tables.replace(stored=tables.lower)

    def largest_loss(self, tables: _Distances) -> Float[Array, ""]:
        return tables.largest

    def game(self, tables: _Distances, penalty: Float[Array, "models policies"]) -> Game:
        size, policies = penalty.shape
        return _EstimationGame(penalty, tables.largest, tables, blocks=(policies, size))

    def best_outputs(self, models: ModelClass) -> tuple[Int[Array, " models"], int]:
        return jnp.arange(len(models)), len(models)

    def comparisons_per_value(self, models: ModelClass) -> int:
        return len(models)

    def has_stable_losses(self) -> bool:
        return True

    def policy_count_rate(self, models: ModelClass, divergence: str, mixture: bool) -> float:
        if mixture:
            return math.inf
        return models.l1_divergence_constant(divergence) * models.shape[1] / 4

    def representation_terms(self, mdps: TabularMDP, constant: int) -> RepresentationTerms:
        if mdps.rewards is None or not np.ptp(mdps.rewards, axis=0).any():
            return RepresentationTerms(constant * mdps.horizon, 0, constant)
        # Proposition 28's proof swaps the models. That costs 3 in eq. 12 and 5 in D_RL (Lemma A.6).
        return RepresentationTerms(45 * constant * mdps.horizon, 0, 15 * constant)

    def project(self, tables: _Distances, output: Float[Array, " models"]) -> Int[Array, ""]:
        """Finds the model closest to an output under the worst policy (Algorithm 8).

        Args:
            tables: What `prepare` returned.
            output: Weights on the models.

        Returns:
            That model's number.
        """
        return tables.mean_to(output).max(axis=1).argmin()


class _EstimationGame(ExploringGame):
    distances: _Distances

    @property
    def criteria(self) -> int:
        return self.penalty.shape[1]

    def losses_of(self, output: Float[Array, " outputs"]) -> Float[Array, "models criteria"]:
        return self.distances.mean_to(output)

    def losses_under(self, nu: Float[Array, "models criteria"]) -> Float[Array, " outputs"]:
        return self.distances.mean_from(nu.ravel())

    def chosen_losses(
        self,
        models: Int[Array, " height"],
        criteria: Int[Array, " height"],
        outputs: Int[Array, " width"],
    ) -> Float[Array, "height width"]:
        return self.distances.chosen(models * self.criteria + criteria, outputs)


def _l1_divergence(
    models: ModelClass, others: ModelClass
) -> Float[Array, "models others policies"]:
    source, (size, policies) = method_name(models, "l1_divergence"), models.shape
    meaning = "one number for each model, other model and policy"
    table = models.l1_divergence(others)
    return checked_shape(source, table, (size, len(others), policies), meaning)
