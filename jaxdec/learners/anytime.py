"""E2D that picks its own gamma, after Kirschner et al., "Regret Minimization via Saddle Point
Optimization"."""

from dataclasses import KW_ONLY
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from jaxdec.core import checks
from jaxdec.core.struct import select
from jaxdec.estimators import Estimator, Vovk
from jaxdec.estimators.base import Parameter, first_belief
from jaxdec.learners.base import prior_weights
from jaxdec.learners.capabilities import Stage
from jaxdec.learners.contextual.base import Forecast
from jaxdec.learners.continuous.base import Knowledge
from jaxdec.learners.continuous.contenders import contenders_game
from jaxdec.learners.core import Decision
from jaxdec.learners.dec_learner import DecLearner
from jaxdec.learners.gamma_search import GAMMAS, GammaChoice, Search, cold_starts, is_open
from jaxdec.learners.plausibility import bar_share
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import Objective
from jaxdec.solvers.solution import WarmStart
from jaxdec.solvers.stages import Progress

# On a whole class, the radius in each dimension is so many times `radius` deviations of a reward.
_DEVIATIONS = 10


class _State(NamedTuple):
    belief: PyTree
    floor: Float[Array, " models"]  # the weight above which a model is plausible, at first
    round: Float[Array, ""]
    warm_starts: WarmStart  # one for each gamma


class _Work(NamedTuple):
    searching: Bool[Array, ""]
    search: Search
    progress: Progress


class AnytimeE2D(DecLearner):
    r"""E2D that picks its own gamma in each round, and so needs no tuning and no horizon.

    Round :math:`t` plays as `E2D` does at

    .. math::

        \gamma_t = \arg\min_\gamma \; \max(\mathrm{dec}_\gamma, 0)
        + \gamma \cdot \mathrm{radius}^2 / t.

    Gamma ranges over the powers of :math:`\sqrt 2` from 1/4 to :math:`2^{22}`, and the minimum is
    found to 1%. A negative DEC counts as zero, or the learner would go on buying information that
    changes no decision. The idea is from Kirschner et al., "Regret Minimization via Saddle Point
    Optimization".

    The adversary picks only among the plausible models, and the certified brackets are for that
    game. While the truth is plausible, a round's regret is at most its `upper` plus gamma times its
    `estimation_error`. No rate is proved, so `jd.Runs.regret_bound` refuses these runs.

    On a continuous class, the fresh draws that agree on the best policy are averaged into one
    contender. The adversary picks among the posterior's mean and the plausible contenders, and the
    brackets cover that game alone. In place of :math:`\mathrm{radius}^2 / t` stands
    :math:`(\mathrm{radius} / 0.2)^2` times the contenders' mean divergence from the reference, each
    at its own best policy, so the rewards' units do not matter. A contender is plausible if its
    share of the draws is at least :math:`\delta / \sqrt{1 + t / 1000}`, or if too little would be
    left without it. On bandits it hedges against a wrong prior, as `E2D` does.

    With `draws="all"`, gamma is :math:`\sqrt t / (20 \sigma \cdot \mathrm{radius})`, for rewards of
    deviation :math:`\sigma`. That minimises the sum above if the DEC is :math:`d / (4 \gamma)`, and
    :math:`d \, (10 \sigma \cdot \mathrm{radius})^2` stands for the squared radius.

    On a stream of contexts it solves `E2D`'s game, with gamma
    :math:`\sqrt{K t} / (4 \hat\sigma_t \cdot \mathrm{radius})`. Here :math:`K` arms are on offer,
    and :math:`\hat\sigma_t^2` is the oracle's mean squared error so far.

    Args:
        radius: The first round's radius, in [1e-6, 1e6]. Larger values explore more.
        delta: After t rounds, a model is plausible if its weight exceeds its prior weight times
            `delta / (1 + t / 500)`. The bar falls, so no model is given up for good. Under the
            exact posterior, the truth is ever below it with probability at most `delta`. With
            zero, every model is plausible. It must be at most 0.99.
        estimator: What keeps the weights. The default is the exact posterior.
        divergence: "rl", "hellinger" or a function, as in `jd.dec`.
        mixture: Whether the divergence is to the mixture of the models, as in `jd.dec`.
        draws: On a continuous class, how many fresh draws from the posterior each round's game is
            built from. The default is 32 for bandits, and 8 for MDPs. "all" solves the game of the
            whole class instead, which explores far more. The reference is the posterior's mean.
            If you raise the number, lower `delta` in proportion, or unlikely arms wait longer.
        oracle: On a stream, one of `jd.oracles`. The default is `jd.oracles.Ridge()`.
        goal: What the output is scored on: any of `jd.goals`. The default is regret.
        solver: How each round's game is solved, as in `jd.solve_game`.
        atol: The absolute accuracy of each solve, as in `jd.solve_game`.
        rtol: The relative accuracy of each solve.
        max_steps: The most iterations of each solve.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.AnytimeE2D(), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist()
        [0, 0, 0, 0]
    """

    _: KW_ONLY
    radius: Parameter = 0.1
    delta: Parameter = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            radius=checks.parameter(_checked_radius, "radius", self.radius),
            delta=checks.parameter(_checked_delta, "delta", self.delta),
        )

    def default_estimator(self) -> Estimator:
        return Vovk()

    def init(self, context: Objective, prior: Float[Array, " models"] | None = None) -> _State:
        weights = prior_weights(context.models, prior)
        return _State(
            first_belief(self.estimator, context.models, weights),
            jnp.where(self.delta > 0, self.delta * weights, -1).astype(weights.dtype),
            jnp.zeros((), weights.dtype),
            cold_starts(jax.eval_shape(Objective.game, context, 1, weights), weights.dtype),
        )

    def act(self, context: Objective, state: _State) -> tuple[Decision, _State]:
        search = self._choice(context, state).searched(state.warm_starts, self.settings)
        return _decided(state, search)

    def has_stages(self, context: Objective) -> bool:
        return type(self).act is AnytimeE2D.act and context.has_stages(self.settings)

    def act_in_stages(self, context: Objective, state: _State, work: _Work | None) -> Stage:
        choice = self._choice(context, state)
        search, progress = choice.first(state.warm_starts), None
        if work is not None:
            search, progress = select(work.searching, work.search, search), work.progress
        gamma, start = choice.trial(search)
        solved, progress = choice.problem.solve_stage(gamma, self.settings, start, progress)
        search = select(progress.running, search, choice.after(search, solved))
        searching = progress.running | is_open(search)
        return Stage(*_decided(state, search), _Work(searching, search, progress), ~searching)

    def _choice(self, context: Objective, state: _State) -> GammaChoice:
        weights = self.posterior(state)
        gammas = jnp.asarray(GAMMAS, weights.dtype)
        prices = (gammas * self.radius**2 / (state.round + 1)).astype(weights.dtype)
        plausible = weights > state.floor * bar_share(state.round)
        return GammaChoice(context.at(weights, plausible), gammas, prices)

    def first_memory(self, knowledge: Knowledge) -> PyTree:
        if self.draws == "all":
            return super().first_memory(knowledge)
        game = jax.eval_shape(lambda: self._among_contenders(knowledge).problem.game(1))
        return cold_starts(game, knowledge.round.dtype)

    def act_on_posterior(self, knowledge: Knowledge) -> tuple[Decision, PyTree]:
        if self.draws == "all" and (region := knowledge.models.region()) is not None:
            # The whole class's DEC is about d / (4 gamma), so the best gamma has a closed form.
            gamma = jnp.sqrt(knowledge.round) / (2 * region.sigma * _DEVIATIONS * self.radius)
            decision, start = self.act_on_whole_class(knowledge, gamma)
            return decision.replace(gamma=gamma), start
        choice = self._among_contenders(knowledge)
        search = choice.searched(knowledge.memory, self.settings)
        offered = knowledge.offering(search.decision, choice.problem.objective.models)
        return offered, search.warm_starts

    def act_on_forecast(self, forecast: Forecast) -> Decision:
        gamma = forecast.natural_gamma() / (4 * self.radius * forecast.reward_span)
        return self.act_at_gamma(forecast, gamma).replace(gamma=gamma)

    def _among_contenders(self, knowledge: Knowledge) -> GammaChoice:
        count = self.draws_per_round(knowledge.models)
        contenders = knowledge.models.contenders(knowledge.posterior, knowledge.key, count)
        objective = self.round_objective(contenders.models)
        game = contenders_game(knowledge, contenders, objective, self.radius, self.delta)
        gammas = jnp.asarray(GAMMAS, game.gamma_unit.dtype) * game.gamma_unit
        return GammaChoice(game.problem, gammas, gammas * game.squared_radius)

    def solver_bytes(self, context: Objective) -> int:
        weights = jax.ShapeDtypeStruct(context.models.shape[:1], context.largest_loss.dtype)
        shape = jax.eval_shape(Objective.game, context, 1.0, weights).shape
        return context.solver_bytes() + 3 * 8 * len(GAMMAS) * sum(shape)

    def without_fallback(self) -> Self | None:
        return self.quicker_variant(AnytimeE2D)

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        raise ValueError(
            "Theorem C.1's bound needs one gamma, and AnytimeE2D picks its own in each round. Use "
            "E2D with the gamma of jd.best_gamma, or record 'gamma' for a bound on each round."
        )


def _decided(state: _State, search: Search) -> tuple[Decision, _State]:
    return search.decision, state._replace(round=state.round + 1, warm_starts=search.warm_starts)


def _checked_radius(name: str, radius: object) -> np.ndarray:
    values = checks.array(name, radius)
    return checks.entries(
        name, values, (values >= 1e-6) & (values <= 1e6), "must lie in [1e-6, 1e6]"
    )


def _checked_delta(name: str, delta: object) -> np.ndarray:
    values = checks.non_negative(name, delta)
    return checks.entries(name, values, values <= 0.99, "must be at most 0.99")
