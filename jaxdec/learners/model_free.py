"""What learners over infosets share."""

from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise_logs
from jaxdec.core.struct import LABEL, STATIC, Struct, apply_if, select
from jaxdec.core.types import Tensor
from jaxdec.estimators.base import Parameter
from jaxdec.estimators.infoset_updates import Epoch, Levels
from jaxdec.learners.base import Rounds, SolvingLearner, prior_weights
from jaxdec.learners.decision import Decision
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.objectives.model_free import air
from jaxdec.objectives.model_free.infosets import Infosets
from jaxdec.objectives.model_free.value_functions import ERRORS, ValueFunctions, checked_bound
from jaxdec.solvers.solution import Solution

Tables = TypeVar("Tables")
Start = TypeVar("Start")


class Context(Struct, Generic[Tables]):
    models: ModelClass
    tables: Tables
    functions: ValueFunctions | None
    labels: Int[Tensor, "..."]
    rounds: Rounds
    bellman_complete: bool | None = field(metadata=LABEL)
    ignores_likelihoods: bool = field(default=False, metadata=STATIC)


class State(NamedTuple, Generic[Start]):
    log_rho: Float[Array, " infosets"]
    decision: Decision  # the last solve's
    warm_start: Start
    memory: Epoch | Levels | None

    def after(self, solved: Solution[Array]) -> "State[Start]":
        decision = Decision(solved.p, solved.p, solved.lower, solved.upper, solved.converged)
        return self._replace(decision=decision, warm_start=solved.warm_start)


class ModelFree(SolvingLearner):
    """A learner that keeps a distribution rho over infosets, which are groups of models.

    Its `posterior` is rho, which starts at the mean prior weight of each infoset's models.
    """

    eta: Parameter
    _: KW_ONLY
    infosets: Infosets | ArrayLike | None = field(default=None, metadata=LABEL)
    error: str = field(default="average", metadata=STATIC)
    off_policy: ArrayLike | None = field(default=None, metadata=LABEL)
    residual_bound: float | None = field(default=None, metadata=STATIC)
    batch: Parameter | None = None

    learns_off_policy: ClassVar[bool] = False

    prepares_outside_jax: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.goal.scores_value_gaps() or self.goal.separate_output:
            raise ValueError(f"goal must be Regret for {type(self).__name__}. Leave it out.")
        self._store(
            eta=checks.parameter(air.checked_eta, "eta", self.eta),
            error=checks.choice("error", self.error, ERRORS),
            residual_bound=checked_bound(self.residual_bound),
        )
        if self.infosets is not None and not isinstance(self.infosets, str):
            labels = getattr(self.infosets, "labels", self.infosets)
            self._store(infosets=checks.integers("infosets", labels))
        self._check_optional(lambda name, value: checks.integers(name, value, least=1), "batch")

    def decision_class(self, models: ModelClass) -> ModelClass:
        # Value functions and their errors assume values in [0, 1].
        return super().decision_class(checked_class("models", models))

    def posterior(self, state: State) -> Float[Array, " infosets"]:
        return jnp.exp(state.log_rho)

    def findings(self, context: Context) -> dict[str, object]:
        return {"infosets": context.labels, "bellman_complete": context.bellman_complete}

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        raise ValueError(f"The paper bounds {type(self).__name__}'s regret only in expectation.")

    def _check_optional(self, check: Callable[[str, np.ndarray], np.ndarray], *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None:
                self._store(**{name: checks.parameter(check, name, value)})

    def _context(
        self,
        models: ModelClass,
        infosets: Infosets,
        tables: Tables,
        rounds: Rounds,
        uses_residuals: bool,
    ) -> Context[Tables]:
        """Returns the context, with value functions if the update reads Bellman residuals."""
        functions = infosets.functions if uses_residuals else None
        complete = infosets.bellman_complete if uses_residuals or self.error != "none" else None
        return Context(models, tables, functions, infosets.labels, rounds, complete)

    def _start(
        self, context: Context, prior: Float[Array, " models"] | None, count: int
    ) -> tuple[Float[Array, " infosets"], Decision]:
        """Returns the first log rho, and a blank decision to hold until the first solve."""
        weights, labels = prior_weights(context.models, prior), jnp.asarray(context.labels)
        each = jnp.broadcast_to(weights.reshape(labels.shape[-1], -1).mean(axis=1), labels.shape)
        totals = jnp.zeros(count, weights.dtype).at[labels].add(each)
        p, zero = jnp.zeros(context.models.shape[1], weights.dtype), jnp.zeros((), weights.dtype)
        log_rho = normalise_logs(jnp.log(totals / jnp.zeros_like(totals).at[labels].add(1)))
        return log_rho, Decision(p, p, zero, zero, jnp.bool_(False))


def in_epochs(solved: Callable[[State], State], state: State) -> tuple[Decision, State]:
    """Solve in an epoch's first round. In its others, play the policy that was drawn then."""
    epoch = state.memory
    assert isinstance(epoch, Epoch)
    state = apply_if(epoch.length == 0, solved, state)
    p = state.decision.p
    p = select(epoch.length == 0, p, jax.nn.one_hot(epoch.policy, len(p), dtype=p.dtype))
    return state.decision.replace(p=p, output=p), state


def empty_epoch(functions: ValueFunctions | None, log_rho: Float[Array, " infosets"]) -> Epoch:
    assert functions is not None
    count, horizon, _, _, dimension = functions.q.shape
    return Epoch.empty(jnp.zeros((count, horizon, dimension), log_rho.dtype))
