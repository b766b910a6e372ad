"""`Rule`: a learner that is written once, and plays every kind of problem."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import ClassVar, Self, TypeVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.shapes import method_name
from jaxdec.core.struct import SHARED
from jaxdec.estimators.base import Estimator, checked_estimator
from jaxdec.estimators.vovk import Vovk
from jaxdec.learners.base import Learner, Rounds
from jaxdec.learners.beliefs.base import TABLES_PER_ROUND, Belief, View
from jaxdec.learners.beliefs.finite import Weights
from jaxdec.learners.beliefs.posterior import Posterior
from jaxdec.learners.beliefs.regression import Regression
from jaxdec.learners.beliefs.tables import BestPlays, Tables, evenly
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context, Stream
from jaxdec.objectives.streamed import can_stream
from jaxdec.oracles.base import Oracle
from jaxdec.oracles.ridge import Ridge

Decide = TypeVar("Decide", bound=Callable[..., Decision])


def reads_only(*parts: str) -> Callable[[Decide], Decide]:
    """Says which of a view's `round` and `key` a `decide` reads on a finite class.

    The state then does without the others, which would slow a round of a few microseconds.
    """

    def mark(decide: Decide) -> Decide:
        vars(decide)["reads"] = parts
        return decide

    return mark


class Rule(Learner):
    """The base class of a learner that decides from what it believes.

    A subclass defines `decide`, in JAX, and lists its parameters as annotated fields. It then plays
    finite classes, continuous classes and streams. jaxdec keeps the belief that suits each: an
    estimator's weights, the class's own posterior, or an oracle's regression.

    Args:
        estimator: On a finite class, what keeps the weights. The default is the exact posterior.
        oracle: On a stream, one of `jd.oracles`. The default is `jd.oracles.Ridge()`.
        goal: What the output is scored on. The default is `jd.goals.Regret()`.

    Example:
        >>> import jaxdec as jd
        >>> class Thompson(jd.learners.Rule):
        ...     def decide(self, view):
        ...         return view.decision(view.evenly_best(view.draw()))
        >>> arms = jd.models.beta_bernoulli([1, 1], [1, 1])
        >>> jd.run(Thompson(), arms, truth=[0.8, 0.2], rounds=100, seeds=4)
        <Runs of Thompson(): 4 seeds, 100 rounds (covers: whole class)>
    """

    _: KW_ONLY
    oracle: Oracle | None = None
    estimator: Estimator | None = None
    # It is set in the copy that plays a continuous class or a stream.
    _belief: Belief | None = field(default=None, repr=False, metadata=SHARED)

    default_oracle: ClassVar[Oracle] = Ridge()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.estimator is not None:
            checked_estimator(self.estimator)

    @abstractmethod
    def decide(self, view: View) -> Decision:
        """Returns this round's decision. `view.decision(p)` builds one."""

    def first_memory(self, view: View) -> PyTree:
        """Returns the first round's `view.memory`, for a rule that remembers something.

        Each decision must then have a `memory` of the same shapes. This view's key is the same for
        all seeds.
        """
        return None

    def tabulate(self, models: ModelClass) -> Tables:
        return BestPlays.of(models.prepare(), self.goal, evenly, self.streams(models))

    @property
    def belief(self) -> Belief:
        oracle = self.default_oracle if self.oracle is None else self.oracle
        return (self._belief or self._finite_belief()).using(oracle)

    def decision_class(self, models: ModelClass) -> ModelClass:
        if isinstance(self.oracle, Oracle):
            raise ValueError(
                "oracle is given, but models has no contexts to regress on. Leave oracle out, or "
                "pass a stream such as jd.models.classification(features, labels)."
            )
        return super().decision_class(models)

    def on_continuous(self, models: ContinuousClass) -> Learner:
        return self._with_posterior(Posterior(models, None, 1, "rl"))

    def on_stream(self, stream: Stream) -> Learner:
        self._refuse_estimator()
        if self.oracle is not None:
            checks.instance("oracle", self.oracle, Oracle, "an oracle such as jd.oracles.Ridge()")
        return self.replace(_belief=Regression(stream.units))

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> PyTree:
        return self.belief.prepare(models, self.tabulate)

    def init(self, context: PyTree, prior: Float[Array, " models"] | None = None) -> PyTree:
        state = self.belief.init(context, prior, getattr(self.decide, "reads", ("round", "key")))
        return state._replace(memory=self.first_memory(self._view(context, state)))

    def act(self, context: PyTree, state: PyTree) -> tuple[Decision, PyTree]:
        decision = self.decide(self._view(context, state))
        what = "a decision, such as view.decision(p)"
        checks.instance(f"What {method_name(self, 'decide')} returned", decision, Decision, what)
        return remembered(decision, state)

    def update(
        self, context: PyTree, state: PyTree, policy: Int[Array, ""], feedback: Feedback
    ) -> PyTree:
        return self.belief.update(context, state, policy, feedback)

    def with_key(self, state: PyTree, key: Key[Array, ""]) -> PyTree:
        return self.belief.with_key(state, key)

    def with_fresh_key(self, state: PyTree, number: Int[Array, ""]) -> PyTree:
        return self.belief.with_fresh_key(state, number)

    def with_context(self, state: PyTree, shown: Context) -> PyTree:
        return self.belief.with_context(state, shown)

    def posterior(self, state: PyTree) -> Float[Array, " models"] | None:
        return self.belief.weights(state)

    def posterior_summary(self, state: PyTree) -> Array | dict[str, Array] | None:
        return self.belief.summary(state) or self.posterior(state)

    def has_ruled_out_all(self, state: PyTree) -> Bool[Array, ""]:
        return super().has_ruled_out_all(state) | self.belief.is_empty(state)

    def effective_sample_size(self, state: PyTree) -> Float[Array, ""] | None:
        return self.belief.effective_sample_size(state)

    def prepare_truth(self, context: PyTree, truth: ModelClass) -> PyTree:
        return self.belief.prepare_truth(context, truth)

    def estimation_error(
        self, context: PyTree, state: PyTree, truth: PyTree
    ) -> Float[Array, " policies"] | None:
        return self.belief.estimation_error(context, state, truth)

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, "rl")

    def solver_bytes(self, context: PyTree) -> int:
        return self.belief.round_bytes(context)

    def in_fast_form(self, context: PyTree, vectorised: bool) -> PyTree:
        has_own_context = type(self).prepare is not Rule.prepare
        return context if has_own_context else self.belief.in_fast_form(context, vectorised)

    def has_stages(self, context: PyTree) -> bool:
        return type(self).prepare is Rule.prepare and self.belief.shares_tables(context)

    def _finite_belief(self) -> Belief:
        return Weights(self.estimator or Vovk(), self.chooses_policies)

    def _view(self, context: PyTree, state: PyTree) -> View:
        return self.belief.view(self.goal, context, state)

    def _with_posterior(self, belief: Posterior) -> Self:
        self._refuse_estimator()
        goal, models = self.goal, belief.models
        if not goal.scores_value_gaps() or (goal.separate_output and not models.fixed_policies):
            allowed = "Regret and PAC" if models.fixed_policies else "Regret"
            raise ValueError(
                f"goal is {type(goal).__name__}, but this continuous class serves only {allowed}. "
                "Pass a finite sample of the class, such as models.draws(100)."
            )
        count = belief.draws
        entries = count * (models.template().shape[1] if models.fixed_policies else count)
        what = f"A round of {count:,} draws"
        checks.memory(what, 8.0 * TABLES_PER_ROUND * entries, "Lower draws.")
        return self.replace(_belief=belief)

    def _default_estimator(self) -> Estimator:
        return Vovk()

    def _refuse_estimator(self) -> None:
        """Refuses an estimator that the user chose, since another belief would take its place."""
        estimator, default = self.estimator or Vovk(), self._default_estimator()
        is_default = type(estimator) is type(default) and all(
            map(np.array_equal, jax.tree.leaves(estimator), jax.tree.leaves(default))
        )
        if not is_default and type(estimator) is not Vovk:
            raise ValueError(
                f"estimator is a {type(estimator).__name__}, but only a finite class uses one. "
                "Leave estimator out, or pass a finite sample such as models.draws(1000)."
            )

    def _refuse_draws(self, draws: object) -> None:
        if draws is not None and self._belief is None:
            raise ValueError(
                f"draws is {draws!r}, but a finite class is always used whole. Leave draws out, or "
                "pass a continuous class such as jd.models.beta_bernoulli(alpha, beta)."
            )


def remembered(decision: Decision, state: PyTree) -> tuple[Decision, PyTree]:
    """Moves a decision's memory into the state."""
    return decision.replace(memory=None), state._replace(memory=decision.memory)
