"""Optimistic E2D (Foster, Golowich, Qian, Rakhlin and Sekhari), the baseline for Dig-DEC."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise_logs
from jaxdec.estimators.base import Parameter
from jaxdec.estimators.infoset_updates import Epoch
from jaxdec.learners.base import Rounds
from jaxdec.learners.decision import Decision
from jaxdec.learners.model_free import Context, ModelFree, State, empty_epoch, in_epochs
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback
from jaxdec.objectives.model_free import air
from jaxdec.objectives.model_free.infosets import grouped
from jaxdec.objectives.model_free.optimistic import OptimisticDecTables
from jaxdec.objectives.model_free.value_functions import ERRORS
from jaxdec.solvers.solution import WarmStart
from jaxdec.solvers.solve import solve


class OptimisticE2D(ModelFree):
    r"""A model-free learner that plays the minimiser of the optimistic DEC, a batch at a time.

    It keeps a distribution :math:`\rho` over infosets, which is its `posterior`. After each batch,

    .. math::

        \rho(\phi) \leftarrow \rho(\phi) \exp\big(-\mathrm{learning\_rate}\,
        (L(\phi) - \mathrm{optimism} \cdot V(\phi))\big),

    up to a constant. :math:`L` sums the squares of the batch's mean Bellman residuals, and
    :math:`V` is the value that the infoset promises. The method is from Foster, Golowich, Qian,
    Rakhlin and Sekhari, "Model-Free Reinforcement Learning with the Decision-Estimation
    Coefficient". It is the baseline for `DigDEC`, and refuses hybrid classes.

    Args:
        eta: The positive rate of `jd.optimistic_dec`.
        error: The Bellman error in the objective: "average" or "squared".
        batch: How many rounds repeat each drawn policy. The default is the square root of the
            number of rounds.
        learning_rate: The positive rate of the update.
        optimism: The weight of the promised values. The default is `eta`.
        infosets: How the models are grouped: what `jd.infosets` takes as `by`, or what it returns.
        off_policy: One or more alphas. For each policy, the list gains one that acts uniformly
            with probability alpha / H at each of the H steps, as in `jd.dig_dec`.
        residual_bound: The bound B on Bellman residuals, by whose square the error is divided.
        goal: It must be `jd.goals.Regret()`, the default.
        solver: With `atol`, `rtol` and `max_steps`, how each game is solved, as in `jd.solve_game`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.OptimisticE2D(1), models, rounds=100)
        >>> agent.posterior.round(2).tolist()
        [0.5, 0.5]
    """

    _: KW_ONLY
    learning_rate: Parameter = 1.0
    optimism: Parameter | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("error", self.error, ERRORS[:2])
        self._store(
            learning_rate=checks.parameter(checks.positive, "learning_rate", self.learning_rate)
        )
        self._check_optional(checks.multiplier, "learning_rate", "optimism")

    def decision_class(self, models: ModelClass) -> ModelClass:
        return air.decision_class(super().decision_class(models), "posterior", self.off_policy)

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> Context[OptimisticDecTables]:
        if rounds is None and self.batch is None:
            raise ValueError(
                "rounds is missing, and sets the batch. Pass it, or the learner's batch."
            )
        infosets = grouped("infosets", self.infosets, models)
        tables = OptimisticDecTables.of(models, infosets, self.error, self.residual_bound)
        return self._context(models, infosets, tables, rounds, uses_residuals=True)

    def init(
        self, context: Context[OptimisticDecTables], prior: Float[Array, " models"] | None = None
    ) -> State[WarmStart]:
        log_rho, decision = self._start(context, prior, len(context.tables))
        game = jax.eval_shape(OptimisticDecTables.game, context.tables, self.eta, log_rho)
        start = WarmStart.cold(game, log_rho.dtype)
        return State(log_rho, decision, start, empty_epoch(context.functions, log_rho))

    def act(
        self, context: Context[OptimisticDecTables], state: State[WarmStart]
    ) -> tuple[Decision, State[WarmStart]]:
        return in_epochs(partial(self._solved, context), state)

    def update(
        self,
        context: Context[OptimisticDecTables],
        state: State[WarmStart],
        policy: Int[Array, ""],
        feedback: Feedback,
    ) -> State[WarmStart]:
        assert context.functions is not None and isinstance(state.memory, Epoch)
        predictions, targets = context.functions.observed(policy, feedback)
        if (batch := self.batch) is None:
            assert context.rounds is not None
            batch = jnp.round(jnp.sqrt(1.0 * context.rounds))
        epoch = state.memory.add(policy, predictions - targets, 0, batch)
        optimism = self.eta if self.optimism is None else self.optimism
        losses = self.learning_rate * (
            epoch.biased_loss() - optimism * context.tables.optimistic_values
        )
        due = epoch.length >= batch
        log_rho = normalise_logs(state.log_rho - due * losses.astype(state.log_rho.dtype))
        return state._replace(log_rho=log_rho, memory=epoch.closed(due))

    def without_fallback(self) -> Self | None:
        return self._with_pivoting_alone() if type(self).act is OptimisticE2D.act else None

    def _solved(
        self, context: Context[OptimisticDecTables], state: State[WarmStart]
    ) -> State[WarmStart]:
        game = context.tables.game(self.eta, self.posterior(state))
        return state.after(solve(game, self.settings, state.warm_start))
