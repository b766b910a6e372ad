"""The test of a class from `from_prior`, whose largest likelihood cannot be computed.

It uses the likeliest of a cloud of particles. Before the class is rejected, a search looks for a
likelier model that the particles have missed. The false-alarm rate holds if that search finds one
as likely as the truth. Nothing can prove so for an arbitrary function, and the warning says that.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Key

from jaxdec.core.struct import apply_if
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.particles import ParticleFilter, Particles, Tally
from jaxdec.models.misfit.base import MisfitState, MisfitTest
from jaxdec.models.misfit.laws import Events
from jaxdec.models.records import Feedback


class _Cloud(NamedTuple):
    """Particles, with the log-likelihood of all rounds under each.

    Attributes:
        shared: What the rewards' scatter about each arm's average adds to any model's total.
    """

    particles: Particles
    log_likelihoods: Float[Array, " particles"]
    shared: Float[Array, ""]
    rounds: Int[Array, ""]


class ParticleTest(MisfitTest[_Cloud]):
    """It keeps particles of its own, since a learner such as UCB has none."""

    parametric: ParticleFilter

    is_exact: ClassVar[bool] = False

    def first_fit(self, models: ModelClass) -> _Cloud:
        particles, rounds = self.parametric.prior(_key(0)), jnp.zeros((), jnp.uint32)
        return _Cloud(particles, jnp.zeros_like(particles.log_weights), jnp.zeros(()), rounds)

    def forecast(
        self, models: ModelClass, fit: _Cloud, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        events = Events.of(policy, feedback.reward, fit.particles.means[:, policy])
        return (events,), jax.nn.softmax(fit.particles.log_weights)

    def refitted(
        self, fit: _Cloud, policy: Int[Array, ""], feedback: Feedback, events: tuple[Events, ...]
    ) -> _Cloud:
        (law,), (seen,), rounds = self.free.laws, events, fit.rounds + 1
        feedback = Feedback(None, seen.outcomes[0].astype(float))
        particles = self.parametric.updated(fit.particles, policy, feedback, _key(rounds))
        # The shared term is the same under any means, so it is read off at the arms' averages.
        best = particles.tally.averages[None]
        shared = fit.shared + law.log_likelihoods(seen._replace(predictions=best[:, policy, None]))
        shared += self._at_averages(best, fit.particles.tally)
        shared = (shared - self._at_averages(best, particles.tally)).reshape(())
        totals = apply_if(
            particles.age == 0,  # they have just been moved
            lambda _: shared + self._at_averages(particles.means, particles.tally),
            fit.log_likelihoods + law.log_likelihoods(seen)[:, 0],
        )
        return _Cloud(particles, totals, shared, rounds)

    def searched(self, state: MisfitState, is_doubted: Bool[Array, ""]) -> MisfitState:
        def search(fit: _Cloud) -> _Cloud:
            # Without the barrier, the compiler makes the search's draws in every round.
            cloud, rounds = jax.lax.optimization_barrier((fit.particles, fit.rounds))
            particles = self.parametric.with_likeliest(cloud, _key(~rounds))
            totals = fit.shared + self._at_averages(particles.means, particles.tally)
            return fit._replace(particles=particles, log_likelihoods=totals)

        return state._replace(fit=apply_if(is_doubted, search, state.fit))

    def log_likelihoods(self, fit: _Cloud) -> Float[Array, "1 particles"]:
        return fit.log_likelihoods[None]

    def _at_averages(
        self, means: Float[Array, "models arms"], tally: Tally
    ) -> Float[Array, " models"]:
        """Returns the log-likelihoods if every reward had been its arm's average."""
        events = Events(jnp.arange(means.shape[1]), tally.averages, means)
        each = self.free.laws[0].log_likelihoods(events)
        return jnp.where(tally.plays > 0, tally.plays * each, 0).sum(axis=1)


def _key(rounds: Int[Array, ""] | int) -> Key[Array, ""]:
    """Every seed uses the same keys, which have nothing to do with its truth or its rounds."""
    return jax.random.fold_in(jax.random.key(2**40, impl="threefry2x32"), rounds)
