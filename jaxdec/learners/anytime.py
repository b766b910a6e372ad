"""E2D that picks its own gamma, after Kirschner et al., "Regret Minimization via Saddle Point
Optimization"."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from jaxdec.core import checks
from jaxdec.core.struct import select
from jaxdec.estimators.base import Parameter
from jaxdec.learners.base import Stage
from jaxdec.learners.beliefs.base import View
from jaxdec.learners.dec_games import DecTables, Radius
from jaxdec.learners.decision import Decision
from jaxdec.learners.e2d import DecLearner
from jaxdec.learners.gamma_search import GAMMAS, Search, is_open
from jaxdec.learners.rule import reads_only, remembered
from jaxdec.models.base import ModelClass
from jaxdec.solvers.stages import Progress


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
    contender. The adversary picks among the plausible contenders, and on MDPs also the posterior's
    mean. The brackets cover that game alone. In place of :math:`\mathrm{radius}^2 / t` stands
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
        solver: With `atol`, `rtol` and `max_steps`, how each game is solved, as in `jd.solve_game`.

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

    @reads_only()
    def decide(self, view: View) -> Decision:
        return self._round_game(view).at_radius(Radius(self.radius, self.delta))

    def first_memory(self, view: View) -> PyTree:
        return self._round_game(view).first_memory_at_radius(Radius(self.radius, self.delta))

    def act_in_stages(self, context: DecTables, state: PyTree, work: _Work | None) -> Stage:
        game = self._finite_game(context, state)
        choice = game.choice(self.radius)
        search, progress = choice.first(state.memory.warm_starts), None
        if work is not None:
            search, progress = select(work.searching, work.search, search), work.progress
        gamma, start = choice.trial(search)
        solved, progress = choice.problem.solve_stage(gamma, self.settings, start, progress)
        search = select(progress.running, search, choice.after(search, solved))
        searching = progress.running | is_open(search)
        work = _Work(searching, search, progress)
        return Stage(*remembered(game.decided(search), state), work, ~searching)

    def solver_bytes(self, context: PyTree) -> int:
        shape = context.objective.game_layout().shape if self._game is None else ()
        return super().solver_bytes(context) + 3 * 8 * len(GAMMAS) * sum(shape)

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        raise ValueError(
            "Theorem C.1's bound needs one gamma, and AnytimeE2D picks its own in each round. Use "
            "E2D with the gamma of jd.best_gamma, or record 'gamma' for a bound on each round."
        )


def _checked_radius(name: str, radius: object) -> np.ndarray:
    values = checks.array(name, radius)
    return checks.entries(
        name, values, (values >= 1e-6) & (values <= 1e6), "must lie in [1e-6, 1e6]"
    )


def _checked_delta(name: str, delta: object) -> np.ndarray:
    values = checks.non_negative(name, delta)
    return checks.entries(name, values, values <= 0.99, "must be at most 0.99")
