"""Estimation-to-Decisions (Chen, Mei and Bai, Algorithms 1 to 3, 5 and 7 to 9)."""

from dataclasses import KW_ONLY, field
from typing import Any, Literal, Self, cast

import numpy as np
from jaxtyping import Float, PyTree

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.estimators.base import Estimator, Parameter
from jaxdec.estimators.tempered import TemperedAggregation
from jaxdec.learners.base import Learner, SolvingLearner, Stage
from jaxdec.learners.beliefs.base import View
from jaxdec.learners.beliefs.posterior import Posterior, draw_count
from jaxdec.learners.beliefs.regression import Regression
from jaxdec.learners.dec_games import (
    ContextGame,
    DecTables,
    DrawnGame,
    FiniteGame,
    RoundGame,
    WholeGame,
)
from jaxdec.learners.decision import Decision, decision_of
from jaxdec.learners.rule import Rule, reads_only
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.streams.base import Stream
from jaxdec.objectives.continuous.dec import require_game
from jaxdec.objectives.dec import checked_gamma
from jaxdec.objectives.divergence import Divergence, checked_divergence
from jaxdec.objectives.large_mdps.dec import objective_for_rounds
from jaxdec.objectives.streamed import can_stream
from jaxdec.solvers.stages import Progress

_DRAWS = 32


class DecLearner(Rule, SolvingLearner):
    """What E2D and its anytime form share: a DEC to solve in each round."""

    _: KW_ONLY
    estimator: Estimator = None  # type: ignore[assignment]
    divergence: Divergence = field(default="rl", metadata=STATIC)
    mixture: bool = field(default=False, metadata=STATIC)
    draws: int | Literal["all"] | None = field(default=None, metadata=STATIC)
    # Like the belief, it is set in the copy that plays a continuous class or a stream.
    _game: type[RoundGame] | None = field(default=None, repr=False, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            estimator=self.estimator or self._default_estimator(),
            divergence=checked_divergence(self.divergence),
            mixture=checks.flag("mixture", self.mixture),
        )
        if isinstance(self.draws, str):
            checks.choice("draws", self.draws, ("all",))
        elif self.draws is not None:
            self._store(draws=checks.integer("draws", self.draws, least=1))

    def decision_class(self, models: ModelClass) -> ModelClass:
        self._refuse_draws(self.draws)
        models = super().decision_class(models)
        return models.enumerated() if self.mixture and self._game is None else models

    def tabulate(self, models: ModelClass) -> DecTables:
        return DecTables.of(objective_for_rounds(models, self.goal, self.divergence, self.mixture))

    def on_continuous(self, models: ContinuousClass) -> Learner:
        if self.draws != "all":
            count = draw_count(models, self.draws, _DRAWS)
            belief = Posterior(models, models.hedge(), count, self.divergence)
            return self.replace(_game=DrawnGame, draws=count)._with_posterior(belief)
        if models.region() is None:
            raise ValueError(
                "draws is 'all', but only beta_bernoulli and linear_gaussian can be searched "
                "as a whole. Give a number, or leave draws out."
            )
        require_game(models.region(), self.goal, self.divergence, None)
        # This game holds every model, however unlikely, so it needs no hedge.
        belief = Posterior(models, None, 1, self.divergence)
        return self.replace(_game=WholeGame)._with_posterior(belief)

    def on_stream(self, stream: Stream) -> Learner:
        if self.divergence != "rl" or self.draws is not None:
            raise ValueError(
                "divergence or draws is given, but on a stream the models are the oracle's, and "
                "the divergence is squared error. Leave both out."
            )
        return super().on_stream(stream).replace(_game=ContextGame)

    def findings(self, context: PyTree) -> dict[str, object]:
        return {"covers": "draws"} if self._game is DrawnGame else {}

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, self.divergence)

    def without_fallback(self) -> Self | None:
        # Neither a whole class's solver nor that of an oracle's intervals has a fallback.
        if self._game is WholeGame or not self._decides_as_built():
            return None
        if self._game is ContextGame and not cast(Regression, self.belief).is_ensemble():
            return None
        return self._with_pivoting_alone()

    def has_stages(self, context: DecTables) -> bool:
        is_plain = self._game is None and type(self).prepare is Rule.prepare
        return is_plain and self._decides_as_built() and context.objective.has_stages(self.settings)

    def _decides_as_built(self) -> bool:
        """Whether no subclass has changed the decisions, which the quicker ways would skip."""
        kind = type(self)
        return kind.act is Rule.act and kind.decide.__module__.startswith("jaxdec.")

    def _round_game(self, view: View) -> RoundGame:
        draws = self.draws if isinstance(self.draws, int) else 1
        return (self._game or FiniteGame)(cast(Any, view), self.divergence, self.settings, draws)

    def _finite_game(self, context: DecTables, state: PyTree) -> FiniteGame:
        return cast(FiniteGame, self._round_game(self._view(context, state)))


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
        solver: With `atol`, `rtol` and `max_steps`, how each game is solved, as in `jd.solve_game`.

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

    @reads_only()
    def decide(self, view: View) -> Decision:
        return self._round_game(view).at_gamma(self.gamma)

    def first_memory(self, view: View) -> PyTree:
        return self._round_game(view).first_memory()

    def act_in_stages(self, context: DecTables, state: PyTree, work: Progress | None) -> Stage:
        problem = context.objective.at(self._finite_game(context, state).view.weights)
        solved, work = problem.solve_stage(self.gamma, self.settings, state.memory, work)
        return Stage(
            decision_of(solved), state._replace(memory=solved.warm_start), work, ~work.running
        )

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        if self._game is not None:
            raise ValueError("Theorem C.1's bound needs a finite class that holds the truth.")
        same_as_rl = self.divergence == "hellinger" and models.structure().missing_rewards
        if self.divergence != "rl" and not same_as_rl:
            raise ValueError("Theorem C.1 bounds the error in D_RL, so it needs divergence='rl'.")
        return np.asarray(self.gamma) * self.estimator.error_constant(models)

    def _default_estimator(self) -> Estimator:
        rates = {} if self.goal.observes_rewards else {"eta_p": 1 / 2, "eta_r": 0}
        return TemperedAggregation(**rates)
