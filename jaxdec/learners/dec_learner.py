"""What E2D and its anytime form share: an objective, solved at an estimator's weights."""

from abc import abstractmethod
from dataclasses import KW_ONLY, field
from typing import Literal, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.estimators import Estimator
from jaxdec.estimators.base import (
    Parameter,
    checked_estimator,
    next_belief,
)
from jaxdec.learners.base import Learner, pivoting_alone
from jaxdec.learners.capabilities import Rounds
from jaxdec.learners.contextual.base import Forecast, OracleRule
from jaxdec.learners.continuous.base import (
    Knowledge,
    PosteriorRule,
    draw_count,
    refuse_draws,
    require_exact_posterior,
)
from jaxdec.learners.continuous.contenders import at_last_model
from jaxdec.learners.core import Decision
from jaxdec.learners.plausibility import FIRST_CONFIDENCE, confidence
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.normal import UnboundedGaussian
from jaxdec.models.streams.base import Stream
from jaxdec.objectives.continuous.dec import cold_start, require_game, whole_class_dec
from jaxdec.objectives.continuous.intervals import interval_dec
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import (
    Divergence,
    Target,
    checked_divergence,
)
from jaxdec.objectives.streamed import can_stream
from jaxdec.solvers.convex.game import ConvexStart
from jaxdec.solvers.solution import Solution

_DRAWS = 32


class DecLearner(OracleRule, PosteriorRule):
    """A learner that solves a DEC in each round.

    A subclass's state is a named tuple, which holds the estimator's state as `belief`.
    """

    _: KW_ONLY
    estimator: Estimator = None  # type: ignore[assignment]
    divergence: Divergence = field(default="rl", metadata=STATIC)
    mixture: bool = field(default=False, metadata=STATIC)
    draws: int | Literal["all"] | None = field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        estimator = self.default_estimator() if self.estimator is None else self.estimator
        self._store(
            estimator=checked_estimator(estimator),
            divergence=checked_divergence(self.divergence),
            mixture=checks.flag("mixture", self.mixture),
        )
        if isinstance(self.draws, str):
            checks.choice("draws", self.draws, ("all",))
        elif self.draws is not None:
            self._store(draws=checks.integer("draws", self.draws, least=1))

    @abstractmethod
    def default_estimator(self) -> Estimator: ...

    def decision_class(self, models: ModelClass) -> ModelClass:
        refuse_draws(self.draws)
        models = super().decision_class(models)
        return models.enumerated() if self.mixture else models

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> Objective:
        return Objective.of(models, self.goal, self.divergence, self.mixture, reused=True)

    def update(
        self, context: Objective, state: PyTree, policy: Int[Array, ""], feedback: Feedback
    ) -> PyTree:
        belief = next_belief(self.estimator, context.models, state.belief, policy, feedback)
        return state._replace(belief=belief)

    def posterior(self, state: PyTree) -> Float[Array, " models"]:
        return self.estimator.weights(state.belief)

    def prepare_truth(self, context: Objective, truth: ModelClass) -> Target:
        return Target.of(self.divergence, truth, context.models, context.arrangement)

    def estimation_error(
        self, context: Objective, state: PyTree, truth: Target
    ) -> Float[Array, " policies"]:
        table, weights = context.arrangement, self.posterior(state)
        return truth.mean_divergence(self.divergence, context.models, table, weights)

    def arranged(self, context: Objective, vectorised: bool) -> Objective:
        return context.arranged(vectorised) if type(self).prepare is DecLearner.prepare else context

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, self.divergence)

    def solver_bytes(self, context: Objective) -> int:
        return context.solver_bytes()

    def on_continuous(self, models: ContinuousClass) -> Learner:
        require_exact_posterior(self.estimator, self.default_estimator())
        if self.draws == "all":
            if models.region() is None:
                raise ValueError(
                    "draws is 'all', but only beta_bernoulli and linear_gaussian can be searched "
                    "as a whole. Give a number, or leave draws out."
                )
            require_game(models.region(), self.goal, self.divergence, None)
        return super().on_continuous(models)

    def first_memory(self, knowledge: Knowledge) -> PyTree:
        if self.draws != "all":
            return None
        arms = knowledge.models.mean_model(knowledge.posterior).shape[1]
        return cold_start(arms, self.goal, knowledge.round.dtype)

    def act_on_whole_class(
        self, knowledge: Knowledge, gamma: Parameter
    ) -> tuple[Decision, ConvexStart]:
        """Returns the decision against every model of the class, and the next warm start."""
        models = knowledge.models
        reference = models.mean_parameters(knowledge.posterior)
        assert reference is not None
        problem = models.region(), gamma, reference, self.goal, self.divergence
        solved = whole_class_dec(*problem, self.settings, knowledge.memory)
        return decision_of(solved), solved.warm_start

    def on_stream(self, stream: Stream) -> Learner:
        require_exact_posterior(self.estimator, self.default_estimator())
        if self.divergence != "rl" or self.draws is not None:
            raise ValueError(
                "divergence or draws is given, but on a stream the models are the oracle's, and "
                "the divergence is squared error. Leave both out."
            )
        return super().on_stream(stream)

    def act_at_gamma(self, forecast: Forecast, gamma: Parameter) -> Decision:
        """Returns the decision that attains this context's DEC, in the user's units of reward."""
        span, available = forecast.reward_span, forecast.available
        means, members = span * forecast.means(), forecast.members()
        reach = confidence(forecast.round)
        if members is None:
            widths = reach * span * forecast.deviations()
            p, *bracket = interval_dec(means, widths, available, jnp.asarray(gamma), self.settings)
            return Decision(p, p, *bracket)
        # An arm that is not on offer becomes a copy of one that is, which leaves the DEC alone.
        arms = jnp.where(available, jnp.arange(len(means)), available.argmax())
        members = span * members + (reach / FIRST_CONFIDENCE - 1) * (span * members - means)
        models = UnboundedGaussian(jnp.vstack([members, means])[:, arms], 1.0)
        solved = at_last_model(self.round_objective(models)).solve(gamma, self.settings)
        p = jnp.zeros_like(means).at[arms].add(solved.p)
        return decision_of(solved).replace(p=p, output=p)

    def quicker_variant(self, kind: type[Learner]) -> Self | None:
        """Returns what `without_fallback` should. A whole class's solver has no fallback."""
        return None if self.draws == "all" else pivoting_alone(self, kind)

    def draws_per_round(self, models: ContinuousClass) -> int:
        return 1 if self.draws == "all" else draw_count(models, self.draws, _DRAWS)

    def brackets_draws(self) -> bool:
        return self.draws != "all"

    def hedges_prior(self) -> bool:
        return self.draws != "all"  # that game already holds every model, however unlikely

    def error_divergence(self) -> Divergence:
        return self.divergence

    def round_objective(self, draws: ModelClass) -> Objective:
        """Returns the objective on one round's draws. Its reference will be a single model."""
        return Objective.of(draws, self.goal, self.divergence, mixture=False, reused=False)


def decision_of(solved: Solution[Array]) -> Decision:
    return Decision(solved.p, solved.output, solved.lower, solved.upper, solved.converged)
