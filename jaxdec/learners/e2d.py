"""Estimation-to-Decisions (Chen, Mei and Bai, Algorithms 1, 3 and 5)."""

from dataclasses import KW_ONLY, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.estimators import Estimator, TemperedAggregation
from jaxdec.learners.base import Decision, Learner, prior_weights
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.objectives.divergence import Divergence, average_divergence, checked_divergence
from jaxdec.objectives.objective import Objective, checked_gamma
from jaxdec.solvers.solution import WarmStart


class _State(NamedTuple):
    belief: Any
    warm_start: WarmStart


class E2D(Learner):
    """Each round, play the distribution that attains the DEC at the estimator's weights.

    Attributes:
        gamma: The price of information. Larger values explore less.
        estimator: By default Tempered Aggregation, with the paper's rates for the goal.
        divergence, mixture: As in `jd.dec`.
    """

    gamma: Any
    _: KW_ONLY
    estimator: Estimator = None  # type: ignore[assignment]
    divergence: Divergence = field(default="rl", metadata=STATIC)
    mixture: bool = field(default=False, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        estimator = TemperedAggregation() if self.estimator is None else self.estimator
        checks.instance("estimator", estimator, Estimator, "one such as jd.estimators.Vovk()")
        self._store(
            gamma=checks.parameter(checked_gamma, "gamma", self.gamma),
            estimator=estimator,
            divergence=checked_divergence(self.divergence),
            mixture=checks.flag("mixture", self.mixture),
        )

    def prepare(self, models: ModelClass, rounds: Any = None) -> Objective:
        return Objective.of(models, self.goal, self.divergence, self.mixture)

    def init(self, context: Objective, prior: Array | None = None) -> _State:
        weights = prior_weights(context.models, prior)
        game = jax.eval_shape(Objective.game, context, self.gamma, weights)
        belief = self.estimator.init(context.models, weights)
        return _State(belief, WarmStart.cold(game, weights.dtype))

    def act(self, context: Objective, state: _State) -> tuple[Decision, _State]:
        solved = context.solve(self.gamma, self.posterior(state), self.settings, state.warm_start)
        decision = Decision(solved.p, solved.output, solved.lower, solved.upper, solved.converged)
        return decision, state._replace(warm_start=solved.warm_start)

    def update(
        self, context: Objective, state: _State, policy: Array, feedback: Feedback
    ) -> _State:
        belief = self.estimator.update(context.models, state.belief, policy, feedback)
        return state._replace(belief=belief)

    def posterior(self, state: _State) -> Array:
        return self.estimator.weights(state.belief)

    def estimation_error(self, context: Objective, state: _State, truth: ModelClass) -> Array:
        weights = self.posterior(state)
        return average_divergence(self.divergence, truth, context.models, weights, False)[0]

    def estimation_price(self, models: ModelClass) -> np.ndarray:
        if self.divergence != "rl":
            raise ValueError("Theorem C.1 bounds the error in D_RL, so it needs divergence='rl'.")
        return self.gamma * self.estimator.error_constant(models)
