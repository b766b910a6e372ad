"""The Hellinger decoupling coefficient of a class of MDPs (Definition H.4)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.measures import mdps
from jaxdec.complexity.measures.measure import Measure, largest
from jaxdec.complexity.measures.quadratic import Faces, Quadratic
from jaxdec.complexity.references import reference_numbers
from jaxdec.core import checks
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.model_free.infosets import best_policies

_ROUNDING = 1e-13
_TURNS = 4  # of local search, each at the gamma that the last one's ratio suggests


def hellinger_decoupling(
    models: ModelClass,
    reference: int | str | None = None,
    *,
    alpha: float = 0.5,
    epsilon: float = 0,
) -> Measure[Float[np.ndarray, "steps models"]]:
    r"""Computes the Hellinger decoupling coefficient, which bounds the PSC of a class of MDPs.

    It compares each model's Bellman error under its own best policy with its distance from the
    reference :math:`\bar M` under another model's. At step h, it is the least :math:`c_h` for which
    every distribution :math:`\mu` over the models has

    .. math::

        \mathbb{E}_{M \sim \mu} \mathbb{E}^{\bar M, \pi_M}
        \big[ Q^{M, \pi_M}_h(s_h, a_h) - r_h - V^{M, \pi_M}_{h+1}(s_{h+1}) \big]
        \le \Big( c_h \, \mathbb{E}_{M, M' \sim \mu} \mathbb{E}^{\bar M, \pi_{M'}}
        \big[ \mathcal{E}^M_h(s_h, a_h) \big] \Big)^\alpha + \varepsilon.

    Here :math:`\pi_M` is the best listed policy, and :math:`\mathcal{E}^M_h` is the squared
    Hellinger distance between the two models' transitions, plus the squared difference of their
    mean rewards. The coefficient is the power mean of the :math:`c_h`, with the exponent
    :math:`\alpha / (1 - \alpha)`. It is due to Agarwal and Zhang, and is Definition H.4 of Chen,
    Mei and Bai, "Unified Algorithms for RL with Decision-Estimation Coefficients".

    Args:
        models: A class of MDPs with rewards.
        reference: A model's number or name. By default the measure is the largest over them all.
        alpha: The exponent :math:`\alpha`, from 0.05 to 0.95. Above a half, the coefficient can be
            infinite unless `epsilon` is positive.
        epsilon: The slack :math:`\varepsilon`, which is not negative.

    Returns:
        A `Measure`, whose witness is a distribution :math:`\mu` for each step, [H, N]. It is exact
        when there are at most 512 models, and 40,000 sets of them to try. Otherwise it is a
        bracket. An infinite coefficient is approached as weight moves between the two models of a
        step's witness.

    Example:
        >>> import jaxdec as jd
        >>> locks = jd.models.combination_lock(length=2)
        >>> round(jd.measures.hellinger_decoupling(locks).value, 3)
        0.75
    """
    tabular = mdps.checked_mdps(models)
    if missing := tabular.structure().missing_rewards:
        raise ValueError(f"models has no Bellman errors, since {missing}.")
    alpha = checks.number("alpha", alpha, least=0.05, most=0.95)
    epsilon = checks.number("epsilon", epsilon, least=0)
    references, best = reference_numbers(reference, tabular), best_policies(tabular.values)
    mdps.require_few_pairs(tabular, len(references), len(np.unique(best)))
    later, power = _later_values(tabular, best), alpha / (1 - alpha)

    @lru_cache(maxsize=1)
    def ratios(index: int) -> list[_Ratio]:
        problems = _problems(tabular, references[index], best, later)
        return [_Ratio(problem, alpha, epsilon) for problem in problems]

    def mean(by_step: list[float]) -> float:
        return float(np.mean(np.power(by_step, power)) ** (1 / power))

    def search(index: int) -> Measure[Float[np.ndarray, "steps models"]]:
        found = [ratio.maximum() for ratio in ratios(index)]
        lower = mean([float(step.lower) for step in found])
        upper = mean([float(step.upper) for step in found])
        witness = np.stack([step.witness for step in found])
        return Measure(lower, upper, witness, int(references[index]), covers=coverage(models))

    indices = range(len(references))
    return largest([mean([ratio.ceiling() for ratio in ratios(i)]) for i in indices], search)


@dataclass(frozen=True, eq=False)
class _Ratio:
    """The problem of maximising (gain - epsilon) ** (1 / alpha) / cost, over a `Quadratic`.

    As cost ** alpha is concave, a maximiser also maximises gain - gamma * cost at some gamma.
    """

    problem: Quadratic
    alpha: float
    epsilon: float

    def ceiling(self) -> float:
        """Returns an upper bound, from a rate for which gain ** 2 is at most rate * cost."""
        problem, alpha, epsilon = self.problem, self.alpha, self.epsilon
        gains, self_costs = problem.gains.clip(0), problem.costs[problem.rows, problem.columns]
        if (gain := gains.max()) <= epsilon:
            return 0
        if alpha > 0.5:
            if not epsilon:
                return np.inf
            gain = min(gain, 2 * alpha * epsilon / (2 * alpha - 1))
        by_policy = np.zeros(problem.costs.shape[1])
        np.maximum.at(by_policy, problem.columns, gains**2 / np.where(gains > 0, self_costs, 1))
        rate = min(by_policy.sum(), problem.rank_rate()[0])
        return float(rate * (gain - epsilon) ** (1 / alpha) / gain**2)

    def maximum(self) -> Measure[Float[np.ndarray, " models"]]:
        problem, size = self.problem, len(self.problem.rows)
        if (diluted := self._unbounded_pair()) is not None:
            return Measure(np.inf, np.inf, np.bincount(diluted, minlength=size) / 2)
        alone = self._values(problem.gains, problem.costs[problem.rows, problem.columns])
        best, weights = float(alone.max()), np.eye(1, size, int(alone.argmax()))[0]
        if not best:
            return Measure(best, best, weights)
        if (by_size := problem.concave_faces(1)) is not None:
            for faces in by_size:
                value, found = self._best_on(faces)
                best, weights = (value, found) if value > best else (best, weights)
            return Measure(best, best, weights)
        for _ in range(_TURNS):
            gain, cost = self._gain_and_cost(weights)
            found = problem.local_maximiser(self.alpha * (gain - self.epsilon) / cost)
            if (value := float(self._values(*self._gain_and_cost(found)))) <= best:
                break
            best, weights = value, found
        return Measure(best, max(self.ceiling(), best), weights)

    def _gain_and_cost(self, weights: Float[np.ndarray, " models"]) -> tuple[float, float]:
        problem = self.problem
        played = np.bincount(problem.columns, weights, problem.costs.shape[1])
        return float(weights @ problem.gains), float(weights @ problem.costs @ played)

    def _values(
        self,
        gains: float | Float[np.ndarray, " *batch"],
        costs: float | Float[np.ndarray, " *batch"],
    ) -> Float[np.ndarray, " *batch"]:
        # Otherwise one rounding error could be divided by another.
        excess = np.where(gains > self.epsilon + _ROUNDING, gains - self.epsilon, 0)
        return excess ** (1 / self.alpha) / np.where(excess > 0, costs, 1)

    def _unbounded_pair(self) -> Int[np.ndarray, " 2"] | None:
        """Returns a model that gains, and one that dilutes it at no cost, if that is unbounded."""
        if self.alpha <= 0.5 or self.epsilon:
            return None
        problem = self.problem
        gaining = np.flatnonzero(problem.gains > _ROUNDING)
        for free in np.flatnonzero(problem.costs[problem.rows, problem.columns] == 0):
            crossed = problem.costs[gaining, problem.columns[free]]
            crossed = crossed + problem.costs[free, problem.columns[gaining]]
            if (crossed == 0).any():
                return np.array([gaining[crossed.argmin()], free])
        return None

    def _best_on(self, faces: Faces) -> tuple[float, Float[np.ndarray, " models"]]:
        """Returns the best stationary point of the ratio on these faces, after its value.

        On a face, the maximiser at gamma = 1 / s is `start + s * slope`. Along that line, the ratio
        is stationary at the roots of a quadratic in s.
        """
        gains, size = self.problem.gains[faces.items], len(self.problem.rows)
        if not len(gains):
            return 0, np.zeros(size)
        start = faces.stationary(0 * gains)
        slope = faces.stationary(gains) - start
        square = (0.5 - self.alpha) * (gains * slope).sum(axis=1)
        linear = self.alpha * ((gains * start).sum(axis=1) - self.epsilon)
        constant = np.einsum("fi,fij,fj->f", start, faces.costs, start)
        root = np.sqrt((linear**2 - 4 * square * constant).clip(0))
        half = (linear + np.copysign(root, linear)) / 2
        with np.errstate(all="ignore"):
            steps = np.stack([constant / half, half / square])
        steps = np.where(np.isfinite(steps), steps, 0).clip(0, 1e100)
        points = (start + steps[..., None] * slope).clip(0)
        points /= points.sum(axis=-1, keepdims=True)
        costs = np.einsum("rfi,fij,rfj->rf", points, faces.costs, points)
        values = self._values((points * gains).sum(axis=-1), costs)
        which, face = np.unravel_index(values.argmax(), values.shape)
        return float(values.max()), np.bincount(faces.items[face], points[which, face], size)


def _later_values(
    models: TabularMDP, best: Int[np.ndarray, " models"]
) -> Float[np.ndarray, "models steps states"]:
    """Returns each model's values of its best policy from the next step on."""
    moves, rewards = np.asarray(models.transitions), np.asarray(models.rewards)
    policies, later = np.asarray(models.policies)[best], [np.zeros(models.initial.shape)]
    for step in reversed(range(1, models.horizon)):
        ahead = np.einsum("nsat,nt->nsa", step_of(moves, step), later[-1])
        later.append((policies[:, step] * (step_of(rewards, step) + ahead)).sum(axis=-1))
    return np.stack(later[::-1], axis=1)


def _problems(
    models: TabularMDP,
    reference: int,
    best: Int[np.ndarray, " models"],
    later: Float[np.ndarray, "models steps states"],
) -> list[Quadratic]:
    """Returns each step's mean Bellman errors and distances, with a column for each best policy."""
    played, columns = np.unique(best, return_inverse=True)
    laws, problems = mdps.visits(models, reference, np.asarray(models.policies)[played]), []
    for step in range(models.horizon):
        moves, paid = (
            step_of(np.asarray(table), step) for table in (models.transitions, models.rewards)
        )
        errors = paid - paid[reference]
        distances = errors**2
        if step + 1 < models.horizon:
            errors = errors + np.einsum("nsat,nt->nsa", moves - moves[reference], later[:, step])
            distances += ((np.sqrt(moves) - np.sqrt(moves[reference])) ** 2).sum(axis=-1)
        table, costs = (
            np.einsum("nsa,psa->np", each, laws[:, step]) for each in (errors, distances)
        )
        seen = costs > _ROUNDING**2
        problems.append(Quadratic(table * seen, costs * seen, np.arange(len(models)), columns))
    return problems
