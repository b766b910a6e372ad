"""Learning an equilibrium by estimating the model (Chen, Mei and Bai, Algorithm 10)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.complexity.equilibria import KINDS, checked_game, equilibrium, equilibrium_gap
from jaxdec.core import checks
from jaxdec.core.user_code import follows_user_code
from jaxdec.estimators.base import Estimator, checked_estimator
from jaxdec.learners.e2d import E2D
from jaxdec.models.base import ModelClass
from jaxdec.objectives.goals.model_estimation import ModelEstimation
from jaxdec.results.runs import Runs
from jaxdec.rounds.environment import Environment
from jaxdec.runs.run import run


@dataclass(frozen=True, eq=False)
class LearnedEquilibria:
    """The equilibria that `jd.learn_equilibrium` found, one for each setting and seed.

    A seed whose observation every model ruled out has NaN in every array.

    Attributes:
        runs: The exploration. `runs.estimate` is the model whose equilibrium each seed returns.
        policy: The joint policy, with shape [..., seeds, steps, states] and then an axis for each
            player's actions.
        gap: What the best deviation from that policy gains in the true game, with shape
            [..., seeds]. It is computed by best response, and is not an estimate.
        estimated_gap: The same in the estimated game.

    Example:
        >>> import jaxdec as jd
        >>> game = jd.models.random_markov_game(2, states=1, horizon=1)
        >>> learned = jd.learn_equilibrium(game, "cce", 10, truth=0, rounds=100, seeds=1)
        >>> learned.gap.shape, bool(learned.estimated_gap.max() < 1e-6)
        ((1,), True)
    """

    runs: Runs
    policy: Float[np.ndarray, "..."]
    gap: Float[np.ndarray, "*batch seeds"]
    estimated_gap: Float[np.ndarray, "*batch seeds"]


@follows_user_code
def learn_equilibrium(
    game: ModelClass,
    kind: str,
    gamma: ArrayLike,
    truth: ArrayLike | str | ModelClass | None,
    rounds: int,
    seeds: int | Sequence[int],
    *,
    estimator: Estimator | None = None,
    **options: Any,
) -> LearnedEquilibria:
    """Learns a Markov game by playing it, and returns an equilibrium of each seed's estimate.

    It runs `E2D` for model estimation. This is Algorithm 10 of Chen, Mei and Bai, "Unified
    Algorithms for RL with Decision-Estimation Coefficients". The estimation error ranges over the
    listed joint policies alone, so it does not certify an equilibrium. Use the measured `gap`.

    Args:
        game: A class from `jd.models.markov_game`.
        kind: The kind of equilibrium, as in `jd.equilibrium`.
        gamma: E2D's price of information. An array gives a batch of settings.
        truth: The true game, as in `jd.run`. It cannot be a `jd.Environment`.
        rounds: How many episodes each seed plays.
        seeds: A count or a list of seeds, as in `jd.run`.
        estimator: E2D's estimator. The default is Tempered Aggregation.
        **options: Any other arguments of `jd.run`.

    Returns:
        The `jd.LearnedEquilibria`: the runs, each seed's policy, and its gaps.

    Example:
        >>> import jaxdec as jd
        >>> game = jd.models.random_markov_game(2, states=1, horizon=1)
        >>> learned = jd.learn_equilibrium(game, "cce", 10, truth=0, rounds=100, seeds=1)
        >>> learned.runs.estimate.tolist(), bool(learned.gap.max() < 1e-6)
        ([0], True)
    """
    game, kind = checked_game(game), checks.choice("kind", kind, KINDS)
    if isinstance(truth, Environment):
        raise ValueError("truth is an Environment, which has no gap to measure. Pass a model.")
    learner = E2D(checks.array("gamma", gamma), goal=ModelEstimation())
    if estimator is not None:
        learner = learner.replace(estimator=checked_estimator(estimator))
    runs = run(learner, game, truth, rounds, seeds, **options)
    truths = game.align(truth) if isinstance(truth, ModelClass) else game
    solved = cache(lambda estimate: equilibrium(game, estimate, kind))
    true_gap = cache(
        lambda estimate, true: equilibrium_gap(truths, true, solved(estimate).policy, kind)
    )
    assert runs.estimate is not None
    shape = runs.estimate.shape
    policy = np.full((*shape, *game.policy_list().shape[1:]), np.nan)
    gap, estimated_gap = np.full((2, *shape), np.nan)
    for index in map(tuple, np.argwhere(runs.estimate >= 0)):
        estimate, true = runs.estimate[index], 0 if runs.truth is None else runs.truth[index[-1]]
        policy[index], estimated_gap[index] = solved(estimate).policy, solved(estimate).gap
        gap[index] = true_gap(estimate, true)
    return LearnedEquilibria(runs, policy, gap, estimated_gap)
