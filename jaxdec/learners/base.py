"""`Learner`: what runs and agents ask of every way of choosing policies."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, field
from typing import ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.arithmetic import normalise
from jaxdec.core.keys import with_fresh_keys
from jaxdec.core.struct import SHARED, STATIC, Struct
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context, Stream
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal, checked_goal
from jaxdec.solvers.solve import Settings, Solver

Rounds: TypeAlias = int | Int[Array, ""] | None
"""How many rounds will be played, or None if that is not known."""


class Stage(NamedTuple):
    """One part of a round's `act`.

    Attributes:
        decision: The round's decision, which counts only once the round is `over`.
        state: The state to pass to `update`, which also counts only then.
        work: What the next stage starts from. Once the round is over, or if all its arrays are
            zero, the next stage begins a new round.
        over: Whether this stage was the round's last.
    """

    decision: Decision
    state: PyTree
    work: PyTree
    over: Bool[Array, ""]


class BoundTerms(NamedTuple):
    """The regret so far is at most `offset + factor * price * log(1 / (w delta))`."""

    offset: Float[Array, ""]
    factor: Float[Array, ""]


class Learner(Struct, ABC):
    """The base class of every way of choosing policies.

    A learner that decides from a posterior or a regression is simplest as a `Rule`. One that keeps
    statistics of its own subclasses this, and defines `init`, `act` and `update` in JAX. Their
    context holds what never changes during a run, and their state what the learner has seen.

    A subclass is a frozen dataclass and a pytree, so it lists its parameters as annotated fields.
    In `jd.run`, a numeric parameter may be an array. The parameters' axes then broadcast into a
    batch, and every setting is played. `jd.check` tests a subclass.

    Args:
        goal: What the learner's output is scored on. The default is `jd.goals.Regret()`.

    Attributes:
        learns_off_policy: Whether `update` is right for a policy that was not drawn from the latest
            decision. If not, batches, delays, floors and logs are refused.
        chooses_policies: Whether each decision on a class of MDPs brings its own `policies`.
            Regret is then against the best of all Markov policies.
        prepares_outside_jax: Whether `prepare` needs concrete arrays, and so cannot be compiled.

    Example:
        >>> import jaxdec as jd
        >>> import jax
        >>> class Leader(jd.learners.Learner):
        ...     def init(self, context, prior=None):
        ...         return jax.numpy.zeros(context.shape[1])
        ...     def act(self, context, scores):
        ...         p = jax.nn.softmax(scores)
        ...         return jd.learners.Decision(p, p), scores
        ...     def update(self, context, scores, policy, feedback):
        ...         return scores.at[policy].add(feedback.reward - 0.5)
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(Leader(), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist()
        [0, 0, 0, 0]
    """

    _: KW_ONLY
    goal: Goal = field(default=REGRET, metadata=SHARED)

    learns_off_policy: ClassVar[bool] = True
    chooses_policies: ClassVar[bool] = False
    prepares_outside_jax: ClassVar[bool] = False

    def __post_init__(self) -> None:
        checked_goal(self.goal)

    @abstractmethod
    def init(self, context: PyTree, prior: Float[Array, " models"] | None = None) -> PyTree:
        """Returns the state before the first round.

        Args:
            context: What `prepare` returned. By default that is the model class.
            prior: The initial weights of the models. None stands for equal weights.
        """

    @abstractmethod
    def act(self, context: PyTree, state: PyTree) -> tuple[Decision, PyTree]:
        """Returns this round's decision, and the state to pass to `update`.

        Args:
            context: What `prepare` returned.
            state: The state at the start of the round.
        """

    @abstractmethod
    def update(
        self, context: PyTree, state: PyTree, policy: Int[Array, ""], feedback: Feedback
    ) -> PyTree:
        """Returns the state for the next round.

        For `jd.run`, it must have the structure, shapes and dtypes of the first state.

        Args:
            context: What `prepare` returned.
            state: The state that `act` returned.
            policy: The number of the policy that was drawn from the decision.
            feedback: The observation and the rewards that the policy got.
        """

    def decision_class(self, models: ModelClass) -> ModelClass:
        """Returns the class over this learner's decisions, such as pairs of policies for duels.

        This runs once, outside JAX, so it may raise ValueError for a class that does not suit.
        """
        return self.goal.decision_class(models)

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> PyTree:
        """Returns the context for the other methods, which by default is the class itself.

        A batch of learners shares one context, so it must not depend on a batched parameter.

        Args:
            models: What `decision_class` returned, or the stream.
            rounds: How many rounds will be played, if that is known.
        """
        return models.prepare()

    def on_continuous(self, models: ContinuousClass) -> "Learner":
        """Returns the learner that plays this continuous class in this one's place.

        A learner that ignores the models may return itself. Its context is then prepared from one
        model, which has the class's policies and law of rewards.

        Raises:
            ValueError: By default, since the learner needs a finite class.
        """
        raise ValueError(
            f"learner is a {type(self).__name__}, which needs a finite class. Pass a sample such "
            "as models.draws(1000), and the continuous class as truth."
        )

    def on_stream(self, stream: Stream) -> "Learner":
        """Returns the learner that plays this stream of contexts in this one's place.

        A learner that defines `with_context` may return itself. Its context is then prepared from
        the stream.

        Raises:
            ValueError: By default, since the learner cannot see contexts.
        """
        raise ValueError(
            f"learner is a {type(self).__name__}, which cannot see contexts. On a stream, use "
            "a Rule, such as SquareCB, AnytimeE2D or ThompsonSampling, or define on_stream."
        )

    def with_context(self, state: PyTree, shown: Context) -> PyTree:
        """Returns the state with a stream's context in it, for the `act` and `update` that follow.

        The state must keep its shapes, so the first state holds a blank context.
        """
        return state

    def with_key(self, state: PyTree, key: Key[Array, ""]) -> PyTree:
        """Returns the first state with a random key in it. By default the key is not kept.

        `jd.run` and `jd.Agent` call this once, after `init`. A learner that makes random draws of
        its own keeps the key in its state, and splits it before each draw.

        Args:
            state: What `init` returned.
            key: A JAX key that depends on the seed alone. It is independent of the keys that draw
                the policies and drive the environment.
        """
        return state

    def with_fresh_key(self, state: PyTree, number: Int[Array, ""]) -> PyTree:
        """Returns the state for one of several decisions that rest on the same feedback.

        Their random draws must be independent. By default, `number` is therefore folded into every
        key in the state. Override this if the state also holds a key that must never change.
        """
        return with_fresh_keys(state, number)

    def posterior(self, state: PyTree) -> Float[Array, " models"] | None:
        """Returns the learner's weights over the models, or None if it keeps none.

        The weights sum to one, or are all zero once every model has been ruled out.
        """
        return None

    def posterior_summary(self, state: PyTree) -> Array | dict[str, Array] | None:
        """Returns what `jd.Agent.posterior` shows, which by default is the weights."""
        return self.posterior(state)

    def has_ruled_out_all(self, state: PyTree) -> Bool[Array, ""]:
        """Returns whether no model is left, so that the run must stop."""
        weights = self.posterior(state)
        return jnp.bool_(False) if weights is None else ~(jnp.sum(weights) > 0)

    def effective_sample_size(self, state: PyTree) -> Float[Array, ""] | None:
        """Returns how many independent draws a posterior of particles is worth, or None."""
        return None

    def prepare_truth(self, context: PyTree, truth: ModelClass) -> PyTree:
        """Returns what `estimation_error` needs to know of `truth`, a class of one model."""
        return None

    def estimation_error(
        self, context: PyTree, state: PyTree, truth: PyTree
    ) -> Float[Array, " policies"] | None:
        """Returns the divergence from the truth to the posterior under each policy, or None.

        Args:
            context: What `prepare` returned.
            state: The state at the start of the round.
            truth: What `prepare_truth` returned.
        """
        return None

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        """Returns the factor of log(1 / (prior(truth) delta)) in `jd.Runs.regret_bound`.

        Raises:
            ValueError: If there is no such bound. The message names the hypothesis that fails.
        """
        raise ValueError(
            f"Only E2D and TiltedE2D bound a run, and the learner is {type(self).__name__}."
        )

    def bound_terms(self, state: PyTree) -> BoundTerms | None:
        """Returns the terms of that bound after a round, if they are not the rounds' brackets."""
        return None

    def first_weights(self, prior: Float[np.ndarray, " models"]) -> Float[np.ndarray, " models"]:
        """Returns the weights that stand for the prior in that bound."""
        return prior

    def findings(self, context: PyTree) -> dict[str, object]:
        """Returns the fields of `jd.Runs` that `prepare` worked out, by name."""
        return {}

    # The rest lets runs size their calls, and reach the decisions of `act` sooner.

    def streams(self, models: ModelClass) -> bool:
        """Returns whether a round on this class holds no table of shape [models, policies]."""
        return False

    def solver_bytes(self, context: PyTree) -> int:
        """Returns the bytes that one round's solve holds. The context may hold only shapes."""
        return 0

    def without_fallback(self) -> Self | None:
        """Returns a cheaper variant of this learner, or None if there is none.

        The variant may differ only in rounds that it reports as not converged. Runs play the
        variant, and hand those rounds to this learner.
        """
        return None

    def in_fast_form(self, context: PyTree, vectorised: bool) -> PyTree:
        """Returns the context in the form that is fastest for many seeds at once, or for one.

        A round that is not certified in that form is played again with `context` as it is.
        """
        return context

    def has_stages(self, context: PyTree) -> bool:
        """Returns whether `act_in_stages` has no loop whose length depends on the data."""
        return False

    def act_in_stages(self, context: PyTree, state: PyTree, work: PyTree) -> Stage:
        """Returns the next part of `act`, so that vectorised seeds need not wait for each other.

        With `work=None` it takes a round's first stage.
        """
        return Stage(*self.act(context, state), None, jnp.bool_(True))

    def stages_can_stall(self) -> bool:
        """Returns whether a round that its stages leave uncertified should be played again."""
        return False


class SolvingLearner(Learner):
    """A learner that solves a game in each round. Its settings are those of `jd.solve_game`."""

    _: KW_ONLY
    solver: Solver = field(default="auto", metadata=STATIC)
    atol: float | None = field(default=None, metadata=SHARED)
    rtol: float | None = field(default=None, metadata=SHARED)
    max_steps: int | None = field(default=None, metadata=SHARED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self.settings)):
            self._store(**vars(Settings.checked(self.solver, self.atol, self.rtol, self.max_steps)))

    @property
    def settings(self) -> Settings:
        return Settings(self.solver, self.atol, self.rtol, self.max_steps)

    def stages_can_stall(self) -> bool:
        return self.solver == "mirror_descent"

    def _with_pivoting_alone(self) -> Self | None:
        quick = self.settings.without_fallback()
        return None if quick is None else self.replace(solver=quick.solver)


class ValueLearner(Learner):
    """A learner that compares the policies' values, and so serves regret and PAC learning alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.goal.seeks_best_policy:
            raise ValueError(
                f"goal is {type(self.goal).__name__}, but {type(self).__name__} serves only Regret "
                "and PAC. Use E2D or AnytimeE2D."
            )

    def _require_fixed_policies(self, models: ContinuousClass) -> None:
        if not models.fixed_policies:
            raise ValueError(
                f"models has no fixed list of policies, which {type(self).__name__} would treat as "
                "arms. Use TabularE2D or ThompsonSampling."
            )


def prior_weights(
    models: ModelClass, prior: Float[Array, " models"] | None
) -> Float[Array, " models"]:
    """Returns the prior in the class's precision, or equal weights if it is None."""
    values = jax.eval_shape(type(models).policy_values, models)
    weights = jnp.ones(len(values)) if prior is None else prior
    return normalise(jnp.asarray(weights, values.dtype))
