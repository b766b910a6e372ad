"""The test of a finite class, which keeps one number for each model and law."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.bits import largest
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.base import MisfitTest
from jaxdec.models.misfit.laws import Events
from jaxdec.models.records import Feedback

_Totals = Float[Array, "laws models"]


class FiniteTest(MisfitTest[_Totals]):
    """Its fit is every model's log-likelihood. The class forecasts by Bayes' rule.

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
