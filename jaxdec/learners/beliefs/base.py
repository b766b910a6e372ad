"""A belief keeps what the data have shown, and a view is what a rule sees of it in one round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.arithmetic import dot, normalise
from jaxdec.core.keys import with_fresh_keys
from jaxdec.core.struct import Struct
from jaxdec.learners.beliefs.tables import Tables
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context
from jaxdec.objectives.goals.base import Goal
from jaxdec.oracles.base import Oracle

# A round's memory is estimated as so many tables with an entry for each draw and policy.
TABLES_PER_ROUND = 16


class Candidates(NamedTuple):
    """Finitely many models that stand for a belief, and the weight of each."""

    models: ModelClass
    weights: Float[Array, " models"]


@dataclass(frozen=True)
class View(ABC):
    """What a `Rule` knows when it decides, whatever kind of problem it plays.

    On a finite class it shows the estimator's weights, and on a continuous class the posterior. On
    a stream it shows the oracle's predictions for this round's context, as shares of the range of
    the rewards. Its vectors have an entry for each policy. On a prior over MDPs, those are the
    best policies of eight fresh draws, and of the posterior's mean.

    Attributes:
        goal: The rule's goal.
        round: One more than the number of results that have arrived, as a float.
        key: The JAX key of this round's draws. Asking twice for a draw gives the same one.
        memory: The `memory` of the last decision, or what `Rule.first_memory` returned. With
            batches or delays, it is that of the decision with which the last result was taken in.

    Example:
        >>> import jaxdec as jd
        >>> class Optimist(jd.learners.Rule):
        ...     def decide(self, view):
        ...         return view.decision(view.evenly_best(view.means() + view.deviations()))
        >>> jd.Agent(Optimist(), jd.models.bernoulli_bandit([[0.5, 0.9], [0.5, 0.0]])).act()
        1
    """

    goal: Goal
    round: Float[Array, ""]
    key: Key[Array, ""]
    memory: PyTree
    tables: Tables | None = field(default=None, kw_only=True)  # what `Rule.tabulate` returned

    @property
    @abstractmethod
    def available(self) -> Bool[Array, " policies"]:
        """Which policies are on offer. Only a stream can withhold any."""

    @property
    @abstractmethod
    def noise(self) -> Float[Array, ""]:
        """The deviation of a reward from its mean: a bound, or on a stream an estimate."""

    @abstractmethod
    def means(self) -> Float[Array, " policies"]:
        """Returns each policy's expected value."""

    @abstractmethod
    def deviations(self) -> Float[Array, " policies"]:
        """Returns the standard deviation of each value. Most priors estimate it from draws."""

    @abstractmethod
    def upper_quantiles(self, tail: Float[Array, ""]) -> Float[Array, " policies"]:
        """Returns the value that each policy exceeds with probability `tail`."""

    @abstractmethod
    def draw(self) -> Float[Array, " policies"]:
        """Returns the values of one model that is drawn from the belief."""

    @abstractmethod
    def candidates(self, count: int) -> Candidates:
        """Returns a pair of a finite class and its weights, which stand for the belief.

        A finite class is returned whole. Otherwise the models come from `count` fresh draws. On a
        continuous bandit, the draws that agree on the best arm are averaged into one model.
        """

    def sample(self, count: int) -> tuple[ModelClass, Float[Array, " models"]]:
        """Returns models as `candidates` does, but never averaged, and their log weights.

        The log weights may all be off by one constant.
        """
        models, weights = self.candidates(count)
        return models, jnp.log(weights)

    def best_of_draw(self) -> Decision:
        """Returns the decision to draw a model and play its best policy.

        On a finite class, `p` is the exact law of that policy. Elsewhere it is that of one draw.
        """
        p = self.evenly_best(self.draw())
        return Decision(p, p)

    def best_of_mean(self) -> Decision:
        """Returns the decision to play a policy with the best expected value."""
        return self.decision(self.evenly_best(self.means()))

    def gaps(self, scores: Float[Array, " policies"]) -> Float[Array, " policies"]:
        """Returns how far each score lies below the best on offer, or infinity if not on offer."""
        return scores.max() - scores

    def evenly_best(self, scores: Float[Array, " policies"]) -> Float[Array, " policies"]:
        """Returns the even distribution over the best policies on offer."""
        return normalise((self.gaps(scores) == 0).astype(scores.dtype))

    def decision(self, p: Float[Array, " policies"], among: ModelClass | None = None) -> Decision:
        """Returns the decision to play `p`, with the output that the goal asks for.

        Args:
            p: A distribution over the policies.
            among: The class whose policies `p` numbers, if that is not the view's own list. It is
                the models of `candidates`, or for a rule that `chooses_policies`, those models'
                `with_policies(tables)`.
        """
        return Decision(p, self.evenly_best(self.means()) if self.goal.separate_output else p)


def with_policies_of(models: ModelClass, decision: Decision) -> Decision:
    """Returns `decision`, holding the MDP policies that its `p` numbers."""
    mdps = models.structure().form(TabularMDP)
    assert mdps is not None
    policies = jnp.asarray(mdps.policies)
    mean = dot(decision.p, policies.reshape(len(policies), -1)).reshape(policies.shape[1:])
    return decision.replace(output=mean, policies=policies)


def noise_of(models: ModelClass) -> Float[Array, ""]:
    """Returns the rewards' sub-Gaussian deviation. If it is unknown or zero, it is a coin's."""
    variance = jnp.asarray(0.0 if (proxy := models.reward_variance_proxy()) is None else proxy)
    return jnp.sqrt(jnp.where(variance > 0, variance, 0.25))


class Belief(Struct, ABC):
    """The part of a `Rule` that depends on the kind of problem. Its methods are `Learner`'s.

    Its states are named tuples with a field `memory`.
    """

    def using(self, oracle: Oracle) -> Self:
        """Returns this belief with the rule's oracle, whose parameters may differ by setting."""
        return self

    def prepare(self, models: ModelClass, tabulate: Callable[[ModelClass], PyTree]) -> PyTree:
        return None

    @abstractmethod
    def init(
        self, context: PyTree, prior: Float[Array, " models"] | None, reads: Collection[str]
    ) -> PyTree:
        """Returns a first state with no memory, whose keys `with_key` will replace."""

    @abstractmethod
    def with_key(self, state: PyTree, key: Key[Array, ""]) -> PyTree: ...

    @abstractmethod
    def view(self, goal: Goal, context: PyTree, state: PyTree) -> View: ...

    @abstractmethod
    def update(
        self, context: PyTree, state: PyTree, policy: Int[Array, ""], feedback: Feedback
    ) -> PyTree: ...

    def round_bytes(self, context: PyTree) -> int:
        return 0

    def with_fresh_key(self, state: PyTree, number: Int[Array, ""]) -> PyTree:
        return with_fresh_keys(state, number)

    def with_context(self, state: PyTree, shown: Context) -> PyTree:
        return state

    def weights(self, state: PyTree) -> Float[Array, " models"] | None:
        return None

    def summary(self, state: PyTree) -> dict[str, Array] | None:
        return None

    def is_empty(self, state: PyTree) -> Bool[Array, ""]:
        return jnp.bool_(False)

    def effective_sample_size(self, state: PyTree) -> Float[Array, ""] | None:
        return None

    def prepare_truth(self, context: PyTree, truth: ModelClass) -> PyTree:
        return None

    def estimation_error(
        self, context: PyTree, state: PyTree, truth: PyTree
    ) -> Float[Array, " policies"] | None:
        return None

    def in_fast_form(self, context: PyTree, vectorised: bool) -> PyTree:
        return context

    def shares_tables(self, context: PyTree) -> bool:
        return False


def natural_gamma(view: View) -> Float[Array, ""]:
    """Returns the price of information that balances regret and error, up to a constant."""
    return jnp.sqrt(view.available.sum() * view.round) / view.noise
