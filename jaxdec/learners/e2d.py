"""Estimation-to-Decisions (Chen, Mei and Bai, Algorithms 1 to 3, 5 and 7 to 9)."""

from dataclasses import KW_ONLY, field
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.estimators import Estimator, TemperedAggregation
from jaxdec.learners.base import Decision, Learner, pivoting_alone, prior_weights
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.objectives.divergence import (
    Divergence,
    average_divergence,
    checked_divergence,
    tabulate,
)
from jaxdec.objectives.objective import Objective, checked_gamma
from jaxdec.objectives.streamed import can_stream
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
        rates = {} if self.goal.observes_rewards else {"eta_p": 1 / 2, "eta_r": 0}
        estimator = TemperedAggregation(**rates) if self.estimator is None else self.estimator
        checks.instance("estimator", estimator, Estimator, "one such as jd.estimators.Vovk()")
        self._store(
            gamma=checks.parameter(checked_gamma, "gamma", self.gamma),
            estimator=estimator,
            divergence=checked_divergence(self.divergence),
            mixture=checks.flag("mixture", self.mixture),
        )

    def decision_class(self, models: ModelClass) -> ModelClass:
        models = super().decision_class(models)
        return models.enumerated() if self.mixture else models

    def prepare(self, models: ModelClass, rounds: Any = None) -> Objective:
        return Objective.of(models, self.goal, self.divergence, self.mixture, reused=True)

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

    def prepare_truth(self, context: Objective, truth: ModelClass) -> Any:
        return truth, tabulate(self.divergence, truth, context.models)

    def estimation_error(self, context: Objective, state: _State, truth: Any) -> Array:
        (model, pairs), weights = truth, self.posterior(state)
        return average_divergence(self.divergence, model, context.models, weights, False, pairs)[0]

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, self.divergence)

    def solver_bytes(self, context: Objective) -> int:
        return context.solver_bytes()

    def without_fallback(self) -> Self | None:
        return pivoting_alone(self, E2D)

    def estimation_price(self, models: ModelClass) -> np.ndarray:
        same_as_rl = self.divergence == "hellinger" and models.missing_rewards()
        if self.divergence != "rl" and not same_as_rl:
            raise ValueError("Theorem C.1 bounds the error in D_RL, so it needs divergence='rl'.")
        return self.gamma * self.estimator.error_constant(models)
