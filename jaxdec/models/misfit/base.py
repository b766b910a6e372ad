"""The test itself: universal inference, stopped by Ville's inequality.

Let Q be the forecaster's likelihood of one law's events, and P a model's. If that model is the
truth, Q / P is a non-negative supermartingale, whatever the learner does. It then ever reaches
1 / alpha with probability at most alpha. The class is rejected once every model is, and alpha is
shared out evenly among the laws. See Wasserman, Ramdas and Balakrishnan, "Universal Inference".
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from jaxdec.core.bits import largest
from jaxdec.core.struct import Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.laws import Events, Forecaster, FreeModel
from jaxdec.models.records import Feedback

FALSE_ALARM_RATE = 1e-3
"""The most probability with which one seed or agent ever rejects a class that holds its truth."""

Fit = TypeVar("Fit")
_Totals = Float[Array, "laws models"]


class MisfitState(NamedTuple):
    """What the test carries from one round to the next.

    Attributes:
        rejected_at: The number of the round that first rejected the class, or -1.
        rounds: How many rounds the test has seen. It may have begun after the run did.
        forecasters: One for each law.
        fit: What the kind of class keeps, in order to know its best models.
    """

    rejected_at: Int[Array, ""]
    rounds: Float[Array, ""]
    forecasters: tuple[Forecaster, ...]
    fit: PyTree


class MisfitTest(Struct, ABC, Generic[Fit]):
    """A test of one class. A subclass says how well that class can fit the data.

    Its methods take `models`, the prepared finite class or a continuous class's `template`.

    Attributes:
        is_exact: Whether the class's largest likelihood is known, which proves the rate.
    """

    free: FreeModel

    is_exact: ClassVar[bool] = True

    @abstractmethod
    def first_fit(self, models: ModelClass) -> Fit:
        """Returns the fit before any round."""

    @abstractmethod
    def forecast(
        self, models: ModelClass, fit: Fit, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        """Returns a round's events, and weights for their models that rest on earlier rounds."""

    @abstractmethod
    def refitted(
        self, fit: Fit, policy: Int[Array, ""], feedback: Feedback, events: tuple[Events, ...]
    ) -> Fit:
        """Returns the fit after one more round."""

    @abstractmethod
    def log_likelihoods(self, fit: Fit) -> Float[Array, "laws candidates"]:
        """Returns each law's log-likelihood so far, under every model that may be the best."""

    def searched(self, state: MisfitState, is_doubted: Bool[Array, ""]) -> MisfitState:
        """Returns the state with any likelier model that can be found, if the class is doubted."""
        return state

    def start(self, models: ModelClass) -> MisfitState:
        """Returns the state before any round, which is the same for every seed."""
        forecasters = tuple(map(Forecaster.of, self.free.laws))
        return MisfitState(
            jnp.full((), -1, int), jnp.zeros(()), forecasters, self.first_fit(models)
        )

    def updated(
        self,
        models: ModelClass,
        state: MisfitState,
        policy: Int[Array, ""],
        feedback: Feedback,
        number: Int[Array, ""],
    ) -> MisfitState:
        """Returns the state after the round with this `number`."""
        # Without the barrier, the compiler shares work with the learner, whose rounding changes.
        policy, feedback = jax.lax.optimization_barrier((policy, feedback))
        (events, weights), rounds = self.forecast(models, state.fit, policy, feedback), state.rounds
        forecasters = tuple(
            forecaster.after(law, seen, weights, rounds + 1)
            for forecaster, law, seen in zip(state.forecasters, self.free.laws, events, strict=True)
        )
        fit = self.refitted(state.fit, policy, feedback, events)
        state = MisfitState(state.rejected_at, rounds + 1, forecasters, fit)
        state = self.searched(state, self._rejects_anew(state))
        return state._replace(
            rejected_at=jnp.where(self._rejects_anew(state), number, state.rejected_at)
        )

    def _rejects_anew(self, state: MisfitState) -> Bool[Array, ""]:
        # An outcome that the law does not allow, such as NaN, leaves NaN here, and rejects too.
        return (state.rejected_at < 0) & ~(self.log_evidence(state) < -np.log(FALSE_ALARM_RATE))

    def log_evidence(self, state: MisfitState) -> Float[Array, ""]:
        """Returns the logarithm of the e-value against the class."""
        free = jnp.stack([forecaster.log_likelihood for forecaster in state.forecasters])
        ratios = free[:, None] - self.log_likelihoods(state.fit)
        return ratios.max(axis=0).min() - np.log(len(free))


class FiniteTest(MisfitTest[_Totals]):
    """A finite class's test, which keeps each model's log-likelihood and forecasts by Bayes' rule.

    The learner's prior plays no part, so a model to which that gives no weight still counts.
    """

    @classmethod
    def of(cls, models: ModelClass) -> "FiniteTest | None":
        """Returns the test of a prepared class, or None if its family has no free model."""
        return None if (free := models.free_model()) is None else cls(free)

    def first_fit(self, models: ModelClass) -> _Totals:
        return jnp.zeros((len(self.free.laws), len(models)))

    def forecast(
        self, models: ModelClass, fit: _Totals, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        totals = fit.sum(axis=0)
        weights = jnp.exp(totals - largest(totals))
        return self.free.read(models, policy, feedback), weights / weights.sum()

    def refitted(
        self, fit: _Totals, policy: Int[Array, ""], feedback: Feedback, events: tuple[Events, ...]
    ) -> _Totals:
        pairs = zip(self.free.laws, events, strict=True)
        return fit + jnp.stack([law.log_likelihoods(seen).sum(axis=1) for law, seen in pairs])

    def log_likelihoods(self, fit: _Totals) -> _Totals:
        return fit
