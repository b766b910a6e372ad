"""How a learner plays a continuous class: through that class's own posterior."""

from abc import abstractmethod
from dataclasses import field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import SHARED
from jaxdec.estimators import Estimator, Vovk
from jaxdec.learners.base import Learner, require_inherited_rounds
from jaxdec.learners.capabilities import Rounds
from jaxdec.learners.core import Decision
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.hedges import Hedge
from jaxdec.objectives.divergence import Divergence, average_divergence

# Each draw of an MDP adds a policy as well as a model, so a round's cost grows with the square.
_DRAWS_WITH_THEIR_OWN_POLICIES = 8
_DECIDING, _UPDATING, _HEDGING = 0, 1, 2
# A round holds about so many tables with an entry for each draw and policy.
_TABLES_PER_ROUND = 16


class Knowledge(NamedTuple):
    """What a rule may use in one round.

    Attributes:
        key: For this round's draws.
        round: The round's number, counted from 1.
        memory: What the rule returned in the last round, such as a warm start.
    """

    models: ContinuousClass
    posterior: PyTree
    key: Key[Array, ""]
    round: Float[Array, ""]
    memory: PyTree

    def offering(self, decision: Decision, draws: ModelClass) -> Decision:
        """Returns `decision`, with the draws' policies if the class has no fixed ones."""
        if self.models.fixed_policies or (mdps := draws.as_tabular_mdp()) is None:
            return decision
        policies = jnp.asarray(mdps.policies)
        mean = dot(decision.p, policies.reshape(len(policies), -1)).reshape(policies.shape[1:])
        return decision.replace(output=mean, policies=policies)


class PosteriorRule(Learner):
    """A learner that can also decide from a continuous class's posterior."""

    @abstractmethod
    def act_on_posterior(self, knowledge: Knowledge) -> tuple[Decision, PyTree]:
        """Returns the round's decision, and the memory for the next round."""

    def first_memory(self, knowledge: Knowledge) -> PyTree:
        """Returns the memory of the first round."""
        return None

    def draws_per_round(self, models: ContinuousClass) -> int:
        """Returns how many models a round draws."""
        return 1

    def brackets_draws(self) -> bool:
        """Returns whether a round's bracket is for the game of its draws alone."""
        return False

    def hedges_prior(self) -> bool:
        """Returns whether some rounds are decided under the flat prior of the class's `hedge`."""
        return False

    def error_divergence(self) -> Divergence:
        """Returns the divergence in which `Runs.estimation_error` is measured."""
        return "rl"

    def on_continuous(self, models: ContinuousClass) -> Learner:
        """Returns this rule joined to the class's posterior, which replaces its own estimator."""
        remedy = "Pass a finite sample of the class, such as models.draws(1000)"
        require_inherited_rounds(self, "act_on_posterior", f"a continuous class. {remedy}")
        goal = self.goal
        if not goal.scores_value_gaps() or (goal.separate_output and not models.fixed_policies):
            allowed = "Regret and PAC" if models.fixed_policies else "Regret"
            raise ValueError(
                f"goal is {type(goal).__name__}, but this continuous class serves only {allowed}. "
                "Pass a finite sample of the class, such as models.draws(100)."
            )
        count, policies = self.draws_per_round(models), models.stand_in().shape[1]
        entries = count * (policies if models.fixed_policies else count)
        checks.memory(
            f"A round of {count:,} draws", 8.0 * _TABLES_PER_ROUND * entries, "Lower draws."
        )
        return OnPosterior(self, models, models.hedge() if self.hedges_prior() else None, goal=goal)


def draw_count(models: ContinuousClass, draws: int | None, default: int) -> int:
    """Returns how many models to draw in a round, if the user asked for `draws`."""
    usual = default if models.fixed_policies else _DRAWS_WITH_THEIR_OWN_POLICIES
    return usual if draws is None else draws


def require_exact_posterior(estimator: Estimator, default: Estimator) -> None:
    """Refuses an estimator that the user chose, since the class's posterior would replace it."""
    is_default = type(estimator) is type(default) and all(
        map(np.array_equal, jax.tree.leaves(estimator), jax.tree.leaves(default))
    )
    if not is_default and type(estimator) is not Vovk:
        raise ValueError(
            f"estimator is a {type(estimator).__name__}, but only a finite class uses one. "
            "Leave estimator out, or pass a finite sample such as models.draws(1000)."
        )


def refuse_draws(draws: object) -> None:
    """Refuses `draws` on a finite class, where it would be ignored."""
    if draws is not None:
        raise ValueError(
            f"draws is {draws!r}, but a finite class is always used whole. Leave draws out, or "
            "pass a continuous class such as jd.models.beta_bernoulli(alpha, beta)."
        )


class _State(NamedTuple):
    posterior: PyTree
    key: Key[Array, ""]
    round: Int[Array, ""]  # how many have been played
    memory: PyTree

    def key_for(self, purpose: int) -> Key[Array, ""]:
        return jax.random.fold_in(jax.random.fold_in(self.key, self.round), purpose)


class OnPosterior(Learner):
    """A rule and a continuous class, as one learner. It ignores the stand-in that runs pass it."""

    rule: PosteriorRule
    models: ContinuousClass = field(metadata=SHARED)
    hedge: Hedge | None = field(metadata=SHARED)

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> ModelClass:
        return models

    def findings(self, context: ModelClass) -> dict[str, object]:
        return {"covers": "draws"} if self.rule.brackets_draws() else {}

    def init(self, context: ModelClass, prior: Float[Array, " models"] | None = None) -> None:
        return None  # even the prior's particles need the seed's key

    def with_key(self, state: None, key: Key[Array, ""]) -> _State:
        prior_key, key = jax.random.split(key)
        first = _State(self.models.prior(prior_key), key, jnp.zeros((), jnp.uint32), None)
        return first._replace(memory=self.rule.first_memory(self._knowledge(first)))

    def act(self, context: ModelClass, state: _State) -> tuple[Decision, _State]:
        decision, memory = self.rule.act_on_posterior(self._knowledge(state))
        return decision, state._replace(memory=memory)

    def update(
        self, context: ModelClass, state: _State, policy: Int[Array, ""], feedback: Feedback
    ) -> _State:
        posterior = self.models.updated(state.posterior, policy, feedback, state.key_for(_UPDATING))
        return state._replace(posterior=posterior, round=state.round + 1)

    def posterior_summary(self, state: _State) -> dict[str, Array]:
        return self.models.summary(state.posterior)

    def effective_sample_size(self, state: _State) -> Float[Array, ""] | None:
        return self.models.effective_sample_size(state.posterior)

    def has_ruled_out_all(self, state: _State) -> Bool[Array, ""]:
        return self.models.is_empty(state.posterior)

    def prepare_truth(self, context: ModelClass, truth: ModelClass) -> ModelClass | None:
        return truth if self.models.fixed_policies else None

    def estimation_error(
        self, context: ModelClass, state: _State, truth: ModelClass | None
    ) -> Float[Array, " policies"] | None:
        if truth is None:
            return None
        mean, divergence = self.models.mean_model(state.posterior), self.rule.error_divergence()
        return average_divergence(divergence, truth, mean, jnp.ones(1), mixture=False)[0]

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        raise ValueError(
            "Theorem C.1's bound needs a finite class, whose prior gives the truth some weight."
        )

    def solver_bytes(self, context: ModelClass) -> int:
        count, key = self.rule.draws_per_round(self.models), jax.random.key(0)
        posterior = jax.eval_shape(self.models.prior, key)
        draws = jax.eval_shape(lambda found: self.models.drawn(found, key, count), posterior)
        entries = sum(leaf.size for leaf in jax.tree.leaves((posterior, draws)))
        return draws.working_bytes() + 8 * _TABLES_PER_ROUND * (entries + draws.shape[1] ** 2)

    def without_fallback(self) -> Self | None:
        quick = self.rule.without_fallback()
        return None if quick is None else self.replace(rule=quick)

    def _knowledge(self, state: _State) -> Knowledge:
        key, number = state.key_for(_DECIDING), state.round.astype(float) + 1
        posterior = state.posterior
        if self.hedge is not None:
            posterior = self.hedge.drawn(posterior, state.key_for(_HEDGING))
        return Knowledge(self.models, posterior, key, number, state.memory)
