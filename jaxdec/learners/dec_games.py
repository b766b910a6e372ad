"""The game that E2D solves in a round, for each kind of belief.

Each is played at a given gamma, or at the gamma that suits a radius, as `AnytimeE2D` does.

A model that the adversary may not pick may never be tested again, so a fixed bar for being
plausible would give up the truth for good. The posterior ever falls to x times the truth's prior
weight with probability at most x. So if the bar falls as 1 / t, the truth is below it in O(log T)
of T rounds, on average.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PyTree

from jaxdec.core.arithmetic import dot
from jaxdec.estimators.base import Parameter
from jaxdec.learners.beliefs.base import View, natural_gamma
from jaxdec.learners.beliefs.finite import WeightsView
from jaxdec.learners.beliefs.posterior import PosteriorView
from jaxdec.learners.beliefs.regression import RegressionView
from jaxdec.learners.beliefs.tables import Tables
from jaxdec.learners.decision import Decision, decision_of
from jaxdec.learners.gamma_search import GAMMAS, GammaChoice, Search, cold_starts
from jaxdec.models.bandits.gaussian import UnboundedGaussian
from jaxdec.models.base import ModelClass
from jaxdec.objectives.continuous.dec import cold_start, whole_class_dec
from jaxdec.objectives.continuous.intervals import interval_dec
from jaxdec.objectives.dec import AtReference, Objective
from jaxdec.objectives.divergence import Divergence, Target
from jaxdec.solvers.solution import WarmStart
from jaxdec.solvers.solve import Settings

# After so many rounds, the bar for a model's weight has halved.
_HALVING_ROUNDS = 500
# An oracle's confidence set reaches so many standard errors at first.
_FIRST_CONFIDENCE = 2
STEADY_ROUNDS = 2000
"""After so many rounds, an oracle's confidence set starts to widen."""
# On a whole class, the radius in each dimension is so many times `radius` deviations of a reward.
_DEVIATIONS = 10
# After so many rounds the bar for being plausible starts to fall, so that no policy is given up.
_PATIENT_ROUNDS = 1000
# The contenders that are left out never hold more than this share of the draws.
_MAX_LEFT_OUT = 0.5
# With this radius, a round may buy the contenders' mean divergence at their own best policies.
_NATURAL_RADIUS = 0.2
# The grid of gammas is moved so that this one stands for the round's natural price.
_NATURAL_GAMMA = 64


SomeView = TypeVar("SomeView", bound=View)


class DecTables(Tables):
    """A finite class's objective, which is kept without its models so that they count once."""

    rest: Objective

    @classmethod
    def of(cls, objective: Objective) -> Self:
        return cls(objective.models, None, objective.replace(models=None))

    @property
    def objective(self) -> Objective:
        return self.rest.replace(models=self.models)

    def target(self, truth: ModelClass) -> Target:
        return Target.of(self.rest.divergence, truth, self.models, self.rest.fast_form)

    def errors(self, truth: Target, weights: Float[Array, " models"]) -> Float[Array, " policies"]:
        rest = self.rest
        return truth.mean_divergence(rest.divergence, self.models, rest.fast_form, weights)

    def in_fast_form(self, vectorised: bool) -> Self:
        return self.of(self.objective.in_fast_form(vectorised))

    def round_bytes(self) -> int:
        return self.objective.solver_bytes()


class Radius(NamedTuple):
    """`AnytimeE2D`'s parameters."""

    radius: Parameter
    delta: Parameter


class AnytimeMemory(NamedTuple):
    floor: Float[Array, " models"]  # the weight above which a model is plausible, at first
    round: Float[Array, ""]  # how many have been decided
    warm_starts: WarmStart  # one for each gamma


@dataclass(frozen=True)
class RoundGame(ABC, Generic[SomeView]):
    """One round's DEC. Its decisions hold the next round's warm starts as their memory.

    Attributes:
        draws: How many models to draw from a posterior.
    """

    view: SomeView
    divergence: Divergence
    settings: Settings
    draws: int

    @abstractmethod
    def at_gamma(self, gamma: Parameter) -> Decision: ...

    @abstractmethod
    def at_radius(self, given: Radius) -> Decision: ...

    def first_memory(self) -> PyTree:
        return None

    def first_memory_at_radius(self, given: Radius) -> PyTree:
        return self.first_memory()

    def _objective(self, models: ModelClass) -> Objective:
        return Objective.of(models, self.view.goal, self.divergence, mixture=False, reused=False)


class FiniteGame(RoundGame[WeightsView]):
    """The adversary picks among a finite class, whose reference is the estimator's weights."""

    @property
    def objective(self) -> Objective:
        return cast(DecTables, self.view.tables).objective

    def at_gamma(self, gamma: Parameter) -> Decision:
        solved = self.objective.solve(gamma, self.view.weights, self.settings, self.view.memory)
        return decision_of(solved).replace(memory=solved.warm_start)

    def at_radius(self, given: Radius) -> Decision:
        starts = self.view.memory.warm_starts
        return self.decided(self.choice(given.radius).searched(starts, self.settings))

    def first_memory(self) -> WarmStart:
        return WarmStart.cold(self.objective.game_layout(), self.view.weights.dtype)

    def first_memory_at_radius(self, given: Radius) -> AnytimeMemory:
        weights, delta = self.view.weights, given.delta
        return AnytimeMemory(
            jnp.where(delta > 0, delta * weights, -1).astype(weights.dtype),
            jnp.zeros((), weights.dtype),
            cold_starts(self.objective.game_layout(), weights.dtype),
        )

    def choice(self, radius: Parameter) -> GammaChoice:
        weights, (floor, number, _) = self.view.weights, self.view.memory
        gammas = jnp.asarray(GAMMAS, weights.dtype)
        prices = (gammas * radius**2 / (number + 1)).astype(weights.dtype)
        plausible = weights > floor * (1 / (1 + number / _HALVING_ROUNDS))
        return GammaChoice(self.objective.at(weights, plausible), gammas, prices)

    def decided(self, search: Search) -> Decision:
        floor, number, _ = self.view.memory
        return search.decision.replace(memory=AnytimeMemory(floor, number + 1, search.warm_starts))


class DrawnGame(RoundGame[PosteriorView]):
    """The adversary picks among fresh draws from a posterior, whose mean is the reference."""

    def at_gamma(self, gamma: Parameter) -> Decision:
        models, posterior = self.view.models, self.view.posterior
        draws = models.with_mean(posterior, models.drawn(posterior, self.view.key, self.draws))
        solved = _at_last_model(self._objective(draws)).solve(gamma, self.settings)
        return self.view.offering(decision_of(solved), draws)

    def at_radius(self, given: Radius) -> Decision:
        choice = self._among_contenders(given)
        search = choice.searched(self.view.memory, self.settings)
        offered = self.view.offering(search.decision, choice.problem.objective.models)
        return offered.replace(memory=search.warm_starts)

    def first_memory_at_radius(self, given: Radius) -> WarmStart:
        game = jax.eval_shape(lambda: self._among_contenders(given).problem.game(1))
        return cold_starts(game, self.view.round.dtype)

    def _among_contenders(self, given: Radius) -> GammaChoice:
        view = self.view
        models, chances = view.models.contenders(view.posterior, view.key, self.draws)
        objective, values = self._objective(models), models.policy_values()
        # No arm tells the reference from itself, so with it in the game an arm that only informs
        # would cost in full and earn nothing. MDPs offer no such policy, and there it helps.
        has_reference = not view.models.fixed_policies
        members = jnp.append(_is_plausible(chances, given.delta, view.round), has_reference)
        problem = _at_last_model(objective, members)
        best = values[:-1].argmax(axis=1, keepdims=True)

        def mean_at_best(table: Array) -> Array:
            """Returns the mean of each contender's entry at its own best policy."""
            return dot(chances, jnp.take_along_axis(table[:-1], best, axis=1)[:, 0])

        error = mean_at_best(objective.divergences(problem.weights))
        spread = jnp.sqrt(mean_at_best((values - values[-1]) ** 2))
        # Rewards may have any units, so the grid of gammas moves with them.
        unit = jnp.where((error > 0) & (spread > 0), spread / (_NATURAL_GAMMA * error), 1)
        gammas = jnp.asarray(GAMMAS, unit.dtype) * unit
        squared_radius = error * (given.radius / _NATURAL_RADIUS) ** 2
        return GammaChoice(problem, gammas, gammas * squared_radius)


class WholeGame(RoundGame[PosteriorView]):
    """The adversary picks any model of a continuous class, at the posterior's mean."""

    def at_gamma(self, gamma: Parameter) -> Decision:
        view, models = self.view, self.view.models
        reference = models.mean_parameters(view.posterior)
        assert reference is not None
        problem = models.region(), gamma, reference, view.goal, self.divergence
        solved = whole_class_dec(*problem, self.settings, view.memory)
        return decision_of(solved).replace(memory=solved.warm_start)

    def at_radius(self, given: Radius) -> Decision:
        region = self.view.models.region()
        assert region is not None
        # The whole class's DEC is about d / (4 gamma), so the best gamma has a closed form.
        gamma = jnp.sqrt(self.view.round) / (2 * region.sigma * _DEVIATIONS * given.radius)
        return self.at_gamma(gamma).replace(gamma=gamma)

    def first_memory(self) -> PyTree:
        return cold_start(len(self.view.available), self.view.goal, self.view.round.dtype)


class ContextGame(RoundGame[RegressionView]):
    """The adversary picks among an oracle's plausible means for a context, in the user's units."""

    def at_gamma(self, gamma: Parameter) -> Decision:
        view, span, available = self.view, self.view.reward_span, self.view.available
        means, members = span * view.means(), view.members()
        # Beyond so many standard errors, the normal density falls as 1 / t.
        reach = jnp.sqrt(_FIRST_CONFIDENCE**2 + 2 * jnp.log((view.round / STEADY_ROUNDS).clip(1)))
        if members is None:
            widths = reach * span * view.deviations()
            p, *bracket = interval_dec(means, widths, available, jnp.asarray(gamma), self.settings)
            return Decision(p, p, *bracket)
        # An arm that is not on offer becomes a copy of one that is, which leaves the DEC alone.
        arms = jnp.where(available, jnp.arange(len(means)), available.argmax())
        members = span * members + (reach / _FIRST_CONFIDENCE - 1) * (span * members - means)
        models = UnboundedGaussian(jnp.vstack([members, means])[:, arms], 1.0)
        solved = _at_last_model(self._objective(models)).solve(gamma, self.settings)
        p = jnp.zeros_like(means).at[arms].add(solved.p)
        return decision_of(solved).replace(p=p, output=p)

    def at_radius(self, given: Radius) -> Decision:
        gamma = natural_gamma(self.view) / (4 * given.radius * self.view.reward_span)
        return self.at_gamma(gamma).replace(gamma=gamma)


def _at_last_model(objective: Objective, members: Array | None = None) -> AtReference:
    """Returns the DEC whose reference is the class's last model."""
    size = len(objective.models)
    weights = (jnp.arange(size) == size - 1).astype(objective.largest_loss.dtype)
    return objective.at(weights, members)


def _is_plausible(
    chances: Float[Array, " contenders"], delta: Parameter, number: Float[Array, ""]
) -> Bool[Array, " contenders"]:
    """A contender is left out if it is unlikely, and those no likelier hold little together."""
    patience, order = (1 + number / _PATIENT_ROUNDS) ** -0.5, jnp.arange(len(chances))
    is_tied = (chances == chances[:, None]) & (order <= order[:, None])
    no_likelier = jnp.where((chances < chances[:, None]) | is_tied, chances, 0).sum(axis=1)
    is_likely = (chances >= delta * patience) | (no_likelier > _MAX_LEFT_OUT * patience)
    return (chances > 0) & is_likely
