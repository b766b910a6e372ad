"""Estimation-to-Decisions (Chen, Mei and Bai, Algorithms 1 to 3, 5 and 7 to 9)."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from jaxdec.core import checks
from jaxdec.estimators import Estimator, TemperedAggregation
from jaxdec.estimators.base import Parameter, first_belief
from jaxdec.learners.base import prior_weights
from jaxdec.learners.capabilities import Stage
from jaxdec.learners.contextual.base import Forecast
from jaxdec.learners.continuous.base import Knowledge
from jaxdec.learners.continuous.contenders import at_last_model
from jaxdec.learners.core import Decision
from jaxdec.learners.dec_learner import DecLearner, decision_of
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import Objective, checked_gamma
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.stages import Progress


class _State(NamedTuple):
    belief: PyTree
    warm_start: WarmStart


class E2D(DecLearner):
    r"""Estimation-to-Decisions: play the distribution that attains the DEC at the current weights.

    For regret, with the estimator's weights :math:`\mu_t`, round :math:`t` plays

    .. math::

        p_t = \arg\min_p \max_M \mathbb{E}_{\pi \sim p,\, \bar M \sim \mu_t}
        \big[ V^M(\pi_M) - V^M(\pi) - \gamma D^2(M(\pi), \bar M(\pi)) \big].

    Each decision carries a certified bracket on the value of that game. With the defaults, the
    brackets give `jd.Runs.regret_bound`. This is Algorithms 1 to 3, 5 and 7 to 9 of Chen, Mei and
    Bai, "Unified Algorithms for RL with Decision-Estimation Coefficients".

    On a continuous class of bandits it hedges against a wrong prior. A wider one starts with a
    tenth of the weight, which then moves with the data, and decides that share of the rounds.

    On a stream of contexts, each round solves the DEC of that context, at the oracle's prediction.
    The models are the members of its ensemble, or else all means within two standard errors.
    After 2,000 rounds that set slowly widens, so that no arm is given up for good.

    Args:
        gamma: The price of information, which is positive. Larger values explore less.
            `jd.best_gamma` picks one for a horizon, and `AnytimeE2D` needs none.
        estimator: What keeps the weights. The default is `jd.estimators.TemperedAggregation()`,
            with `eta_p=1/2` and `eta_r=0` for a goal whose rounds show no rewards.
        divergence: "rl", "hellinger" or a function, as in `jd.dec`.
        mixture: Whether the divergence is to the mixture of the models, as in `jd.dec`.
        draws: On a continuous class, how many fresh draws from the posterior each round's game is
            built from. The default is 32 for bandits, and 8 for MDPs. "all" solves the game of the
            whole class instead, which explores far more. The reference is the posterior's mean.
        oracle: On a stream, one of `jd.oracles`. The default is `jd.oracles.Ridge()`.
        goal: What the output is scored on: any of `jd.goals`. The default is regret.
        solver: How each round's game is solved, as in `jd.solve_game`.
        atol: The absolute accuracy of each solve, as in `jd.solve_game`.
        rtol: The relative accuracy of each solve.
        max_steps: The most iterations of each solve.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist(), bool(runs.converged.all())
        ([0, 0, 0, 0], True)
    """

    gamma: Parameter

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(gamma=checks.parameter(checked_gamma, "gamma", self.gamma))

    def default_estimator(self) -> Estimator:
        rates = {} if self.goal.observes_rewards else {"eta_p": 1 / 2, "eta_r": 0}
        return TemperedAggregation(**rates)

    def init(self, context: Objective, prior: Float[Array, " models"] | None = None) -> _State:
        weights = prior_weights(context.models, prior)
        game = jax.eval_shape(Objective.game, context, self.gamma, weights)
        belief = first_belief(self.estimator, context.models, weights)
        return _State(belief, WarmStart.cold(game, weights.dtype))

    def act(self, context: Objective, state: _State) -> tuple[Decision, _State]:
        solved = context.solve(self.gamma, self.posterior(state), self.settings, state.warm_start)
        return _decided(state, solved)

    def has_stages(self, context: Objective) -> bool:
        return type(self).act is E2D.act and context.has_stages(self.settings)

    def act_in_stages(self, context: Objective, state: _State, work: Progress | None) -> Stage:
        problem = context.at(self.posterior(state))
        solved, work = problem.solve_stage(self.gamma, self.settings, state.warm_start, work)
        return Stage(*_decided(state, solved), work, ~work.running)

    def act_on_posterior(self, knowledge: Knowledge) -> tuple[Decision, PyTree]:
        if self.draws == "all":
            return self.act_on_whole_class(knowledge, self.gamma)
        models, posterior = knowledge.models, knowledge.posterior
        draws = models.drawn(posterior, knowledge.key, self.draws_per_round(models))
        draws = models.with_mean(posterior, draws)
        solved = at_last_model(self.round_objective(draws)).solve(self.gamma, self.settings)
        return knowledge.offering(decision_of(solved), draws), None

    def act_on_forecast(self, forecast: Forecast) -> Decision:
        return self.act_at_gamma(forecast, self.gamma)

    def without_fallback(self) -> Self | None:
        return self.quicker_variant(E2D)

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        same_as_rl = self.divergence == "hellinger" and models.missing_rewards()
        if self.divergence != "rl" and not same_as_rl:
            raise ValueError("Theorem C.1 bounds the error in D_RL, so it needs divergence='rl'.")
        return np.asarray(self.gamma) * self.estimator.error_constant(models)


def _decided(state: _State, solved: Solution[Array]) -> tuple[Decision, _State]:
    return decision_of(solved), state._replace(warm_start=solved.warm_start)
