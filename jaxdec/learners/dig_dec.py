"""The Dig-DEC learner (Algorithms 1 to 4 of its paper)."""

import math
from dataclasses import KW_ONLY, field
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise_logs
from jaxdec.core.struct import LABEL, STATIC
from jaxdec.estimators.base import Parameter, log_likelihoods
from jaxdec.estimators.infoset_updates import Epoch, Levels, epoch_step, two_level_step
from jaxdec.learners.base import Rounds
from jaxdec.learners.decision import Decision
from jaxdec.learners.model_free import Context, ModelFree, State, empty_epoch, in_epochs
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.model_free import air
from jaxdec.objectives.model_free.infosets import Infosets
from jaxdec.objectives.model_free.value_functions import squared_bound
from jaxdec.solvers.concave.problem import Strategies
from jaxdec.solvers.solve import Solver

_UPDATES = {"none": "posterior", "average": "epochs", "squared": "two_level"}
_CONSTANTS = {
    "posterior": (),
    "epochs": ("batch", "beta", "gamma", "iota", "delta"),
    "two_level": ("gamma", "iota", "inner_rate"),
}
_DELTA = 0.05
_INNER_RATE = 1 / 16


class DigDEC(ModelFree):
    r"""A model-free learner that plays the saddle point of Dig-DEC in each round.

    It keeps a distribution :math:`\rho` over infosets, which are groups of models, and plays the
    `p` of `jd.dig_dec` at :math:`\rho`. It then moves :math:`\rho` towards the adversary's
    posterior. Its `posterior` is :math:`\rho`, which starts at each infoset's mean prior weight.

    This is Algorithms 1 to 4 of "An Improved Model-Free Decision-Estimation Coefficient with
    Applications in Adversarial MDPs". Its guarantees hold in expectation, so the runs have no
    `regret_bound`. A constant that is left out follows from the others, as in the paper, for T
    rounds of H steps and d features. Those constants learn slowly. `batch=2, beta=10, gamma=0.5`
    for epochs, and `iota=0.5` for two levels, learn far faster and give up the theorems.

    If an MDP's episodes are too many to list, it plays the game of their summaries, and takes its
    posterior from those. The theorems hold with that game's value, which is at least
    Dig-DEC. The rounds' brackets are for that game, and `Runs.covers` is "merged episodes".

    Args:
        eta: The positive rate of `jd.dig_dec`. Information is priced at 1 / `eta`.
        error: The Bellman error in the objective: "average", "squared" or "none".
        update: How :math:`\rho` moves. "posterior" takes the adversary's posterior, and is the
            default for `error="none"`. "epochs" is Algorithms 2 and 4, and the default for
            "average". "two_level" is Algorithm 3, and the default for "squared".
        divergence: As in `jd.dig_dec`. With "kl_only", the last two updates move towards the
            adversary's distribution instead of its posterior.
        batch: For epochs, how many rounds repeat each drawn policy. It is even, and by default
            near the cube root of T. An unfinished batch is not used.
        beta: For epochs. The default is 7 `batch` d `iota`.
        gamma: The step size. The default is 1 / (2 `beta`) for epochs, and 1 / (4 `iota`) for two
            levels.
        iota: The default is log(12 d H (T / `batch`) / `delta`) for epochs, and 64 log(infosets)
            for two levels.
        delta: For epochs, the failure probability in `iota`. The default is 0.05.
        inner_rate: For two levels, the rate of the inner weights. The default is 1/16.
        infosets: How the models are grouped: what `jd.infosets` takes as `by`, or what it returns.
        off_policy: One or more alphas. For each policy, the list gains one that acts uniformly
            with probability alpha / H at each of the H steps, as in `jd.dig_dec`.
        residual_bound: The bound B on Bellman residuals, by whose square the error is divided.
        goal: It must be `jd.goals.Regret()`, the default.
        solver: How each round's game is solved, as in `jd.dig_dec`.
        atol: The absolute accuracy of each solve, as in `jd.solve_game`.
        rtol: The relative accuracy of each solve.
        max_steps: The most iterations of each solve.

    Raises:
        ValueError: If a constant is given that the chosen update does not have.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.DigDEC(1, error="none"), models)
        >>> agent.posterior.round(2).tolist()
        [0.5, 0.5]
    """

    _: KW_ONLY
    update_: str = field(default="", metadata=STATIC)
    divergence: air.WorldDivergence = field(default="posterior", metadata=LABEL)
    beta: Parameter | None = None
    gamma: Parameter | None = None
    iota: Parameter | None = None
    delta: Parameter | None = None
    inner_rate: Parameter | None = None

    # Written out, since `update` names both an argument and a method.
    def __init__(
        self,
        eta: Parameter,
        error: str = "average",
        update: str | None = None,
        *,
        infosets: Infosets | ArrayLike | None = None,
        divergence: air.WorldDivergence = "posterior",
        off_policy: ArrayLike | None = None,
        residual_bound: float | None = None,
        batch: Parameter | None = None,
        beta: Parameter | None = None,
        gamma: Parameter | None = None,
        iota: Parameter | None = None,
        delta: Parameter | None = None,
        inner_rate: Parameter | None = None,
        goal: Goal = REGRET,
        solver: Solver = "auto",
        atol: float | None = None,
        rtol: float | None = None,
        max_steps: int | None = None,
    ) -> None:
        self._store(goal=goal, solver=solver, atol=atol, rtol=rtol, max_steps=max_steps)
        self._store(eta=eta, error=error, infosets=infosets, off_policy=off_policy)
        self._store(divergence=air.checked_divergence(divergence), residual_bound=residual_bound)
        self._store(batch=batch, beta=beta, gamma=gamma, iota=iota, delta=delta)
        self._store(inner_rate=inner_rate)
        self.__post_init__()
        rule = _UPDATES[self.error] if update is None else update
        self._store(update_=checks.choice("update", rule, list(_CONSTANTS)))
        for name in {*_CONSTANTS["epochs"], *_CONSTANTS["two_level"]} - {*_CONSTANTS[rule]}:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} is set, but update={rule!r} has no {name}. Leave it out.")
        self._check_optional(checks.positive, "beta", "gamma", "iota", "inner_rate")
        self._check_optional(checks.divisor, "beta", "iota")
        self._check_optional(checks.multiplier, "gamma", "inner_rate")
        self._check_optional(checks.probability, "delta")
        self._check_optional(_checked_even, "batch")

    def decision_class(self, models: ModelClass) -> ModelClass:
        return air.decision_class(super().decision_class(models), self.divergence, self.off_policy)

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> Context[air.DigDecTables]:
        has_constants = self.batch is not None and (self.beta is not None or self.iota is not None)
        if self.update_ == "epochs" and rounds is None and not has_constants:
            raise ValueError(
                "rounds is missing, and Algorithm 2's constants depend on it. Pass rounds, or give "
                "the learner batch and beta."
            )
        infosets = air.infosets_for(models, self.infosets, self.divergence)
        if self.update_ == "two_level":
            size = 32.0 * len(infosets) ** 2
            checks.memory("Algorithm 3's pairs of infosets", size, "Use update='epochs'.")
        tables = air.DigDecTables.of(
            models, infosets, self.error, self.divergence, self.residual_bound
        )
        ignores_likelihoods = self.divergence == "kl_only" and self.update_ != "posterior"
        context = self._context(models, infosets, tables, rounds, self.update_ != "posterior")
        return context.replace(ignores_likelihoods=ignores_likelihoods)

    def init(
        self, context: Context[air.DigDecTables], prior: Float[Array, " models"] | None = None
    ) -> State[Strategies]:
        log_rho, decision = self._start(context, prior, len(context.tables))
        memory: Epoch | Levels | None = None
        if self.update_ == "epochs":
            memory = empty_epoch(context.functions, log_rho)
        elif self.update_ == "two_level":
            memory = Levels.empty(log_rho)
        return State(log_rho, decision, context.tables.cold_start(), memory)

    def act(
        self, context: Context[air.DigDecTables], state: State[Strategies]
    ) -> tuple[Decision, State[Strategies]]:
        if self.update_ == "epochs":
            return in_epochs(partial(self._solved, context), state)
        state = self._solved(context, state)
        return state.decision, state

    def update(
        self,
        context: Context[air.DigDecTables],
        state: State[Strategies],
        policy: Int[Array, ""],
        feedback: Feedback,
    ) -> State[Strategies]:
        log_rho, memory = state.log_rho, state.memory
        # The round's game counted on the posterior after the summary, so that is the one to take.
        merged = context.tables.merged
        seen = merged.log_likelihoods if merged else partial(log_likelihoods, context.models)
        likelihoods = seen(policy, feedback).astype(log_rho.dtype)
        # With KL(nu, rho) alone, the paper's updates move towards nu instead of its posterior.
        likelihoods = jnp.zeros_like(likelihoods) if context.ignores_likelihoods else likelihoods
        posterior = normalise_logs(
            context.tables.log_posterior(log_rho, state.warm_start.ratios, likelihoods)
        )
        if context.functions is None:
            return state._replace(log_rho=posterior)
        bound = squared_bound(context.functions, self.update_ == "two_level", self.residual_bound)
        predictions, targets = (
            (side / jnp.sqrt(1.0 * bound * side.shape[1])).astype(log_rho.dtype)
            for side in context.functions.observed(policy, feedback)
        )
        if isinstance(memory, Levels):
            constants = self._two_level_constants(log_rho)
            log_rho, memory = two_level_step(
                log_rho, memory, (predictions, targets), posterior, constants
            )
        else:
            assert memory is not None
            batch, beta, gamma = self._epoch_constants(context, targets)
            memory = memory.add(policy, predictions - targets, posterior, batch)
            # Once no infoset is left, waiting for the epoch's end would hide the round at fault.
            due = (memory.length >= batch) | (memory.log_posteriors.max() == -jnp.inf)
            log_rho = jnp.where(due, epoch_step(log_rho, memory, beta, gamma), log_rho)
            memory = memory.closed(due)
        return state._replace(log_rho=normalise_logs(log_rho), memory=memory)

    def findings(self, context: Context[air.DigDecTables]) -> dict[str, object]:
        covers = {"covers": "merged episodes"} if context.tables.merged else {}
        return super().findings(context) | covers

    def solver_bytes(self, context: Context[air.DigDecTables]) -> int:
        pairs = 32 * len(context.tables) ** 2 if self.update_ == "two_level" else 0
        return context.tables.solver_bytes() + pairs

    def _solved(
        self, context: Context[air.DigDecTables], state: State[Strategies]
    ) -> State[Strategies]:
        solved = context.tables.solve(self.eta, state.log_rho, self.settings, state.warm_start)
        return state.after(solved)

    def _epoch_constants(
        self, context: Context[air.DigDecTables], targets: Float[Array, "infosets steps features"]
    ) -> tuple[Parameter, Float[Array, ""], Float[Array, ""]]:
        (_, horizon, dimension), batch, beta = targets.shape, self.batch, self.beta
        if batch is None:
            assert context.rounds is not None
            batch = 2 * jnp.maximum(jnp.round(jnp.cbrt(1.0 * context.rounds) / 2), 1)
        if beta is None:
            iota, delta = self.iota, _DELTA if self.delta is None else self.delta
            if iota is None:
                assert context.rounds is not None
                epochs = jnp.maximum(context.rounds // batch, 1)
                iota = jnp.log(12.0 * dimension * epochs * horizon / delta)
            beta = 7 * batch * dimension * iota
        gamma = 1 / (2 * beta) if self.gamma is None else self.gamma
        return batch, jnp.asarray(beta, targets.dtype), jnp.asarray(gamma, targets.dtype)

    def _two_level_constants(
        self, log_rho: Float[Array, " infosets"]
    ) -> tuple[Array, Array, Array]:
        # One infoset would make gamma infinite, and has nothing to update.
        iota = 64 * math.log(max(len(log_rho), 2)) if self.iota is None else self.iota
        gamma = 1 / (4 * iota) if self.gamma is None else self.gamma
        rate = _INNER_RATE if self.inner_rate is None else self.inner_rate
        like = partial(jnp.asarray, dtype=log_rho.dtype)
        return like(iota), like(gamma), like(rate)


def _checked_even(name: str, batch: np.ndarray) -> np.ndarray:
    return checks.entries(name, batch, batch % 2 == 0, "must be even, since it is split in halves")
