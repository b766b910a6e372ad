"""The tests of the continuous classes whose largest likelihood has a closed form.

The null hypothesis is every model of the class, whatever the prior. The prior serves only for the
class's forecast. Each test keeps its own posterior, since a learner such as UCB has none.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy
from jax.scipy.stats import norm
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import array_module, as_float, dot
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.distributions import NormalPosterior
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.mdps.tabular import TabularMDP, move_events, move_law
from jaxdec.models.misfit.base import MisfitTest
from jaxdec.models.misfit.laws import Events, FreeModel, added_to_rows
from jaxdec.models.records import Feedback

# What is left of a feature below this share of its range is rounding, and no new direction.
_ROUNDING = 1e-12

_Counts = Float[Array, "arms 2"]  # successes and failures


class BetaTest(MisfitTest[_Counts]):
    """Every Bernoulli bandit is in the class, so it finds only means that change with time."""

    prior_counts: Float[Tensor, "arms 2"]

    def first_fit(self, models: ModelClass) -> _Counts:
        return jnp.zeros(self.prior_counts.shape)

    def forecast(
        self, models: ModelClass, fit: _Counts, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        counts = fit[policy] + as_float(self.prior_counts)[policy]
        return (Events.of(policy, feedback.reward, counts[:1] / counts.sum()),), jnp.ones(1)

    def refitted(
        self, fit: _Counts, policy: Int[Array, ""], feedback: Feedback, events: tuple[Events, ...]
    ) -> _Counts:
        reward = as_float(events[0].outcomes)
        return added_to_rows(fit, events[0].cells, jnp.column_stack([reward, 1 - reward]))

    def log_likelihoods(self, fit: _Counts) -> Float[Array, "1 1"]:
        return _largest_log_likelihood(fit).reshape(1, 1)


class _LeastSquares(NamedTuple):
    """The state of a regression of the rewards on the features.

    Attributes:
        triangle: R and Q'y of the QR decomposition of the rounds' features, side by side.
        log_likelihood: That of the least-squares fit.
    """

    posterior: NormalPosterior
    triangle: Float[Array, "d d+1"]
    log_likelihood: Float[Array, ""]


class LinearTest(MisfitTest[_LeastSquares]):
    """Its best model is the least-squares fit, which Givens rotations keep up to date."""

    features: Float[Tensor, "arms d"]
    sigma: float | Float[Tensor, ""]
    prior: NormalPosterior

    def first_fit(self, models: ModelClass) -> _LeastSquares:
        size, posterior = self.features.shape[1], jax.tree.map(as_float, self.prior)
        return _LeastSquares(posterior, jnp.zeros((size, size + 1)), jnp.zeros(()))

    def forecast(
        self, models: ModelClass, fit: _LeastSquares, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        feature = as_float(self.features)[policy]
        # These two models have the posterior's mean and variance, which are all that is read.
        spread = jnp.array([-1, 1]) * fit.posterior.deviations(feature[None])
        means = dot(feature, fit.posterior.mean) + spread
        return (Events.of(policy, feedback.reward, means),), jnp.full(2, 0.5)

    def refitted(
        self,
        fit: _LeastSquares,
        policy: Int[Array, ""],
        feedback: Feedback,
        events: tuple[Events, ...],
    ) -> _LeastSquares:
        feature, reward = as_float(self.features)[policy], events[0].outcomes[0]
        negligible = _ROUNDING * abs(as_float(self.features)).max(axis=0)
        rows = jnp.arange(len(feature)), fit.triangle, negligible
        left, triangle = jax.lax.scan(_rotated, jnp.append(feature, reward), rows)
        return _LeastSquares(
            fit.posterior.after(feature, reward, self.sigma),
            triangle,
            fit.log_likelihood + norm.logpdf(left[-1], 0, self.sigma),
        )

    def log_likelihoods(self, fit: _LeastSquares) -> Float[Array, "1 1"]:
        return fit.log_likelihood.reshape(1, 1)


class _Moves(NamedTuple):
    """The moves so far, and each law's log-likelihood of what all models have in common."""

    counts: Float[Array, "states actions states"]
    known: Float[Array, " laws"]


class DirichletTest(MisfitTest[_Moves]):
    """It finds wrong rewards, a wrong first state, and moves that change with the step or round."""

    prior_counts: Float[Tensor, "states actions states"]

    def first_fit(self, models: ModelClass) -> _Moves:
        return _Moves(jnp.zeros(self.prior_counts.shape), jnp.zeros(2))

    def forecast(
        self, models: ModelClass, fit: _Moves, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        counts = fit.counts + self.prior_counts
        mean = with_each_step(models, counts / counts.sum(axis=-1, keepdims=True))
        return self.free.read(mean, policy, feedback), jnp.ones(1)

    def refitted(
        self, fit: _Moves, policy: Int[Array, ""], feedback: Feedback, events: tuple[Events, ...]
    ) -> _Moves:
        (states, actions), (moves, rewards) = feedback.observation, events
        taken = states[:-1], actions[:-1], states[1:]
        is_allowed = (as_float(self.prior_counts)[taken] > 0).all()
        start = jnp.where(is_allowed, jnp.log(moves.predictions[0, 0]), -jnp.inf)
        known = jnp.stack([start, self.free.laws[1].log_likelihoods(rewards).sum()])
        return _Moves(_with_moves(fit.counts, feedback.observation), fit.known + known)

    def log_likelihoods(self, fit: _Moves) -> Float[Array, "laws 1"]:
        return (fit.known + jnp.append(_largest_log_likelihood(fit.counts), 0))[:, None]


class StationarityTest(MisfitTest[Float[Array, "states actions states"]]):
    """Any moves are in the class, so it finds only those that change with the step or the round."""

    @classmethod
    def of(cls, model: TabularMDP) -> "StationarityTest":
        each_step = with_each_step(model, model.transitions[0, 0])
        return cls(FreeModel((move_law(each_step),), _later_moves))

    def first_fit(self, models: ModelClass) -> Array:
        mdp = models.structure().form(TabularMDP)
        assert mdp is not None
        return jnp.zeros(mdp.transitions.shape[2:])

    def forecast(
        self, models: ModelClass, fit: Array, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[tuple[Events, ...], Float[Array, " models"]]:
        mean = (fit + 1 / len(fit)) / (fit.sum(axis=-1, keepdims=True) + 1)
        return self.free.read(with_each_step(models, mean), policy, feedback), jnp.ones(1)

    def refitted(
        self, fit: Array, policy: Int[Array, ""], feedback: Feedback, events: tuple[Events, ...]
    ) -> Array:
        return _with_moves(fit, feedback.observation)

    def log_likelihoods(self, fit: Array) -> Float[Array, "1 1"]:
        return _largest_log_likelihood(fit).reshape(1, 1)


def _later_moves(models: TabularMDP, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events]:
    """Leaves out the first state, which may have any law."""
    cells, states, predictions, _ = move_events(models, feedback.observation)
    return (Events(cells[1:], states[1:], predictions[:, 1:]),)


def _with_moves(
    counts: Float[Array, "states actions states"], trajectory: Trajectory
) -> Float[Array, "states actions states"]:
    states, actions = trajectory
    entries = jnp.ravel_multi_index((states[:-1], actions[:-1], states[1:]), counts.shape, "clip")
    return added_to_rows(counts.ravel(), entries, jnp.ones(len(entries))).reshape(counts.shape)


def with_each_step(
    model: ModelClass, transitions: Float[Tensor, "states actions states"]
) -> TabularMDP:
    """Returns one MDP with these transitions at each step, which gives each step its own cells."""
    mdp = model.structure().form(TabularMDP)
    assert mdp is not None
    shape = 1, max(mdp.horizon - 1, 1), *transitions.shape
    return mdp.replace(transitions=array_module(transitions).broadcast_to(transitions, shape))


def _largest_log_likelihood(counts: Float[Array, "*cells outcomes"]) -> Float[Array, ""]:
    totals = counts.sum(axis=-1, keepdims=True)
    return xlogy(counts, counts / jnp.where(totals > 0, totals, 1)).sum()


def _rotated(
    new: Float[Array, " columns"],
    numbered: tuple[Int[Array, ""], Float[Array, " columns"], Float[Array, ""]],
) -> tuple[Float[Array, " columns"], Float[Array, " columns"]]:
    """Rotates a new row with one of the triangle's, so that it has a zero at that row's number."""
    number, row, negligible = numbered
    length = jnp.hypot(row[number], new[number])
    cosine = jnp.where(length > negligible, row[number] / length, 1)
    sine = jnp.where(length > negligible, new[number] / length, 0)
    return cosine * new - sine * row, cosine * row + sine * new
