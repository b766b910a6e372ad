"""What a learner plays: a finite class, a continuous one, or a stream. Only `bind` asks which."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias, cast

import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.batching import Footprint
from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.labels import in_order
from jaxdec.core.resources import Resources
from jaxdec.learners.base import Learner, Rounds
from jaxdec.models.arguments import checked_class, checked_footprint, model_number, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.coverage import ALL_POLICIES, coverage, is_sample
from jaxdec.models.hedges import hedged_weights
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.misfit.base import FiniteTest, MisfitTest
from jaxdec.models.plausible.base import Certifier, NoCertifier, Tally
from jaxdec.models.plausible.finite import finite_certifier
from jaxdec.models.streams.base import Stream
from jaxdec.rounds.arguments import checked_prior, first_setting
from jaxdec.rounds.deployment import Deployment, require_off_policy
from jaxdec.rounds.environment import Environment
from jaxdec.rounds.round import Setup
from jaxdec.rounds.shape_checks import require_value_table
from jaxdec.rounds.truth_draws import truth_draws

Outsider: TypeAlias = ModelClass | ContinuousClass | Environment | Stream
"""A truth that is not among the models of a finite class."""

_UNSEARCHED = NoCertifier(
    "it searches the whole class, which must be finite, beta_bernoulli or linear_gaussian"
)


class Prepared(NamedTuple):
    """The class ready to query, the learner's context, and the memory that they need."""

    models: ModelClass
    context: PyTree
    footprint: Footprint


@dataclass(frozen=True, eq=False)
class Problem:
    """A learner and a finite class. Subclasses are for the other kinds of problem.

    Attributes:
        learner: The user's learner, in the form that plays this kind.
        given: The class or the stream, as validated.
        listed: The finite class, or one model that has the problem's policies, names and units.
        prior: The learner's initial weights over `listed`.
    """

    learner: Learner
    given: Any
    listed: ModelClass
    prior: Float[np.ndarray, " models"]

    is_finite: ClassVar[bool] = True

    @property
    def has_fixed_policies(self) -> bool:
        return not self.learner.chooses_policies

    def decision_class(self) -> ModelClass:
        """Returns `listed`, over the learner's decisions."""
        models = self.learner.decision_class(self.listed)
        if not self.learner.chooses_policies:
            return models
        mdps, goal = models.structure().form(TabularMDP), self.learner.goal
        if mdps is None or goal.separate_output or not goal.scores_value_gaps():
            raise ValueError(
                f"learner is a {type(self.learner).__name__} that chooses its own policies, which "
                "needs a class of MDPs and the goal Regret."
            )
        return mdps.replace(policy_names=None)

    def checked_deployment(
        self, count: int, batch: object, delay: object, floor: object
    ) -> Deployment:
        """`count` is the number of policies."""
        least = checks.number("floor", floor, least=0)
        if least and not self.has_fixed_policies:
            raise ValueError("floor needs a fixed list of policies, and models has none.")
        if least * count > 1:
            raise ValueError(
                f"floor is {least:g}, but {count} policies cannot each have more than 1/{count}."
            )
        checked = Deployment(
            checks.integer("batch", batch, least=1), checks.integer("delay", delay), least or None
        )
        if given := [name for name, value in checked.arguments().items() if value is not None]:
            require_off_policy(self.learner, given[0])
        return checked

    def setup(
        self,
        prepared: ModelClass,
        context: PyTree,
        deployment: Deployment,
        tally: Tally | None,
        *,
        is_tested: bool,
        may_forbid: bool,
    ) -> Setup:
        """Returns what all rounds share, for the first setting of the learner."""
        if self.learner.chooses_policies:
            prepared = required_form("models", prepared, TabularMDP, "MDPs").under_uniform_play()
        test = self.misfit_test(prepared) if is_tested else None
        shared = first_setting(self.learner), context, prepared, test, deployment
        return Setup(*shared, self.has_fixed_policies, may_forbid and self.is_finite, tally)

    def covers(self, models: ModelClass) -> str:
        return coverage(models) if self.has_fixed_policies else ALL_POLICIES

    def prepare(self, models: ModelClass, rounds: Rounds, resources: Resources) -> Prepared:
        """Prepares the first setting of the learner, on `models`, its decision class."""
        learner = first_setting(self.learner)
        if learner.prepares_outside_jax:
            context = learner.prepare(cast(ModelClass, self.stream or models), rounds)
            solver_bytes, streamed = learner.solver_bytes(context), learner.streams(models)
            footprint = checked_footprint(models, context, solver_bytes, streamed=streamed)
            return Prepared(models.prepare(), context, footprint)
        footprint = self.planned_footprint(models, rounds)
        ready, context = _prepare(learner, resources.place_class(models), self.stream, rounds)
        return Prepared(ready, context, footprint)

    def planned_footprint(self, models: ModelClass, rounds: Rounds) -> Footprint:
        """Returns the memory needed, from shapes alone, by a learner that prepares inside JAX."""
        learner = first_setting(self.learner)
        _, layout = _prepare.eval_shape(learner, models, self.stream, rounds)
        solver_bytes, streamed = learner.solver_bytes(layout), learner.streams(models)
        return checked_footprint(models, layout, solver_bytes, streamed=streamed)

    def misfit_test(self, prepared: ModelClass) -> MisfitTest | None:
        """Returns the test of the class against the data, if it has one. It runs outside JAX."""
        return FiniteTest.of(prepared)

    def certifier(self, models: ModelClass) -> tuple[Certifier, Tally | None]:
        """Returns what bounds the regret on `models`, the decision class, and what rounds keep."""
        goal = self.learner.goal
        if not self.has_fixed_policies:
            return NoCertifier(
                "it needs a fixed list of policies, and each round has its own"
            ), None
        if models.structure().missing_values or not (
            goal.separate_output or goal.scores_value_gaps()
        ):
            return NoCertifier("it bounds gaps between values, and this regret is not one"), None
        return self._certifier(models)

    def can_hold_a_real_truth(self) -> bool:
        """Returns whether the class is meant to hold a real, fixed truth, with its exact values."""
        models = self.listed
        is_hybrid = models.structure().form(HybridMDP) is not None
        return not (is_hybrid or is_sample(models) or models.guarantee_obstacle())

    def contains(self, truth: Outsider) -> bool:
        """Returns whether a truth that was given apart from the class is sure to lie in it."""
        return False

    def _certifier(self, models: ModelClass) -> tuple[Certifier, Tally | None]:
        return finite_certifier(models, hedged_weights(self.prior))

    def checked_truth(
        self, truth: PyTree, seeds: Int[np.ndarray, " seeds"]
    ) -> tuple[Outsider | None, np.ndarray | None, object]:
        """Validates the `truth` of a run.

        Returns:
            A truth that the class does not list, or else each seed's model number, and then the
            argument as it identifies the experiment.
        """
        if isinstance(truth, Outsider):
            return self._checked_outsider(truth), None, truth
        if truth is None:
            cumulative, draws = np.cumsum(self.prior), truth_draws(seeds)
            return None, np.searchsorted(cumulative / cumulative[-1], draws, side="right"), None
        if isinstance(truth, str) or checks.array("truth", truth).ndim == 0:
            number = np.int64(model_number("truth", truth, self.listed))
            return None, np.full(len(seeds), number), number
        if np.shape(truth) != seeds.shape:
            raise ValueError(
                f"truth has shape {np.shape(truth)}, but must be one model number, or one for each "
                f"of the {len(seeds)} seeds. For a truth outside the class, pass a class of one "
                "model."
            )
        return None, checks.integers("truth", truth, most=len(self.listed) - 1), "one for each seed"

    @property
    def stream(self) -> Stream | None:
        return None

    def _checked_outsider(self, truth: Outsider) -> Outsider:
        if isinstance(truth, Stream):
            raise ValueError("truth is a stream. Pass it as models instead, with truth=None.")
        if isinstance(truth, ModelClass):
            return _checked_model(truth, self.listed)
        if isinstance(truth, ContinuousClass):
            _checked_model(truth.template(), self.listed)
        elif not self.has_fixed_policies:
            raise ValueError(
                "truth is an Environment, which plays policies by number, but models has no fixed "
                "list of them. Pass an MDP as truth, or play the environment through a jd.Agent."
            )
        return truth


class ContinuousProblem(Problem):
    given: ContinuousClass

    is_finite = False

    @property
    def has_fixed_policies(self) -> bool:
        return self.given.fixed_policies and super().has_fixed_policies

    def covers(self, models: ModelClass) -> str:
        return "whole class"

    def misfit_test(self, prepared: ModelClass) -> MisfitTest | None:
        return self.given.misfit_test()

    def can_hold_a_real_truth(self) -> bool:
        return True

    def contains(self, truth: Outsider) -> bool:
        own = self.given.region()
        other = truth.region() if isinstance(truth, ContinuousClass) else None
        if own is None or other is None or type(own) is not type(other):
            return False
        return all(map(np.array_equal, own, other))

    def _certifier(self, models: ModelClass) -> tuple[Certifier, Tally | None]:
        certifier, free = self.given.certifier(), models.free_model()
        if certifier is None or free is None:
            return _UNSEARCHED, None
        return certifier, Tally.of_events(free, models.shape[1])

    def checked_truth(
        self, truth: PyTree, seeds: Int[np.ndarray, " seeds"]
    ) -> tuple[Outsider, None, object]:
        if isinstance(truth, Outsider):
            return self._checked_outsider(truth), None, truth
        truth = in_order("truth", truth, "parameters", self.given.parameter_names())
        return self.given if truth is None else self.given.model_at("truth", truth), None, truth


class StreamProblem(Problem):
    given: Stream

    is_finite = False

    def decision_class(self) -> ModelClass:
        return self.listed

    def covers(self, models: ModelClass) -> str:
        return "each context"

    def misfit_test(self, prepared: ModelClass) -> None:
        return None

    def _certifier(self, models: ModelClass) -> tuple[Certifier, None]:
        return _UNSEARCHED, None

    def checked_truth(
        self, truth: PyTree, seeds: Int[np.ndarray, " seeds"]
    ) -> tuple[Stream, None, None]:
        if truth is not None and truth is not self.given:
            raise ValueError("truth is given, but a stream is its own truth. Pass truth=None.")
        self.given.require_rewards()
        return self.given, None, None

    @property
    def stream(self) -> Stream:
        return self.given


def bind(learner: Learner, models: object, prior: object = None) -> Problem:
    """Validates what a learner is to play."""
    if not isinstance(models, ContinuousClass | Stream):
        finite = checked_models("models", models)
        return Problem(learner, finite, finite, checked_prior(prior, finite))
    if isinstance(models, ContinuousClass):
        if prior is not None:
            raise ValueError("prior is given, but a continuous class has its own. Leave it out.")
        playing = learner.on_continuous(models)
        return ContinuousProblem(playing, models, models.template(), np.ones(1))
    if prior is not None:
        raise ValueError("prior is given, but a stream has no models to weigh. Leave it out.")
    if learner.goal.separate_output or not learner.goal.scores_value_gaps():
        goal = type(learner.goal).__name__
        raise ValueError(f"goal is {goal}, but a stream serves only Regret. Leave goal out.")
    if learner.chooses_policies:
        raise ValueError("learner chooses its own MDP policies, but a stream has arms.")
    return StreamProblem(learner.on_stream(models), models, models.template(), np.ones(1))


def checked_models(name: str, models: object) -> ModelClass:
    """Returns the class in float64, if it has a value for each model and policy."""
    checked = checked_class(name, models, any_values=True)
    require_value_table(checked)
    return checked


def aligned_truth(truth: ModelClass, models: ModelClass, learner: Learner) -> ModelClass:
    """An outside truth in the form of `models`, the learner's decision class."""
    truth = learner.goal.decision_class(models.align(truth))
    if truth.shape[1] != models.shape[1]:
        raise ValueError(
            f"truth has {truth.shape[1]} policies, but must have the class's {models.shape[1]}."
        )
    return truth


def _checked_model(truth: ModelClass, models: ModelClass) -> ModelClass:
    truth = checked_models("truth", truth)
    if len(truth) != 1:
        raise ValueError(f"truth holds {len(truth)} models, but must hold exactly one.")
    own, known = truth.policy_names or (), models.policy_names or ()
    if own != known and set(own) == set(known) and models.policy_list() is None:
        raise ValueError(
            f"truth has the arms {own!s:.100}, but the class has them as {known!s:.100}. Build "
            "both in one order, as with policy_names."
        )
    if reason := models.mismatch(truth):
        raise ValueError(
            f"truth cannot be compared with the class: {reason}. Build the two alike. On a fixed "
            "list of policies, the truth may also be a jd.Environment."
        )
    return truth


@ForwardingJit
def _prepare(
    learner: Learner, models: ModelClass, stream: Any, rounds: Rounds
) -> tuple[ModelClass, PyTree]:
    models = models.prepare()
    return models, learner.prepare(stream or models, rounds)
