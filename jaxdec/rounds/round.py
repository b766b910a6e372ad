"""A learner's side of one round: deciding, and then learning.

Runs, agents, replayed logs and `jd.check` all play their rounds through these functions.
"""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.shapes import checked_state
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.estimators.base import log_likelihoods
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.base import MisfitState, MisfitTest
from jaxdec.models.plausible.base import Tally
from jaxdec.models.streams.base import Context
from jaxdec.rounds import shape_checks
from jaxdec.rounds.deployment import Backlog, Deployment, Played, like

# A learner's p may be off by this much, as when it was computed in float32.
_SUM_SLACK = 1e-5
# A seed's keys are numbered by round. No run gets this far, so this one is the learner's alone.
_LEARNER_KEY_NUMBER = np.uint32(2**32 - 1)


class Learned(NamedTuple):
    """What the rounds so far have taught the learner, the test of its class, and the tally."""

    state: PyTree
    misfit: MisfitState | None = None
    tally: Float[Tensor, " entries"] | None = None


class Setup(Struct):
    """What stays the same from round to round.

    Attributes:
        models: The problem's decision class, prepared.
        test: The test of the class against the data, if the truth may lie outside it.
        has_fixed_policies: False if each decision brings its own.
        may_forbid: Whether a round may show what none of `models` allows.
        tally: What is kept for the regret certificate, if there is one.
    """

    learner: Learner
    context: PyTree
    models: ModelClass
    test: MisfitTest | None = None
    deployment: Deployment = field(default_factory=Deployment)
    has_fixed_policies: bool = field(default=True, metadata=STATIC)
    may_forbid: bool = field(default=False, metadata=STATIC)
    tally: Tally | None = None

    def first_state(self, prior: Float[Tensor, " models"], seed: Int[Tensor, ""]) -> PyTree:
        """Returns the learner's state before the first round, after offering it the seed's key."""
        state = self.learner.init(self.context, jnp.asarray(prior))
        return self.learner.with_key(state, round_key(seed, _LEARNER_KEY_NUMBER))

    def first_misfit(self) -> MisfitState | None:
        return None if self.test is None else _start_test(self.test, self.models)

    def first_tally(self) -> Float[np.ndarray, " entries"] | None:
        return None if self.tally is None else self.tally.start()

    def seeing(self, state: PyTree, shown: Context | None) -> PyTree:
        """Returns the state from which the learner decides, with any context in it."""
        return state if shown is None else self.learner.with_context(state, shown)

    def act(self, state: PyTree, shown: Context | None) -> tuple[Decision, PyTree]:
        """Returns the learner's own decision, and the state to learn from."""
        acted = _act(self.learner, self.context, self.seeing(state, shown))
        policies = self.models.shape[1] if self.has_fixed_policies else None
        return shape_checks.checked_decision(self.learner, acted, policies)

    def decide(self, state: PyTree, shown: Context | None) -> tuple[Decision, PyTree]:
        """As `act`, but the decision is the one to draw from, with any floor."""
        decision, state = self.act(state, shown)
        return self.deployment.floored(self.learner, decision, shown), state

    def learn(
        self,
        learned: Learned,
        played: Played,
        number: Int[Array, ""],
        p: Float[Tensor, " policies"] | None = None,
    ) -> Learned:
        """Takes in the round with this number. `learned.state` is what `act` returned for it.

        The tally counts the regret of `p`, or else that of the policy that was played.
        """
        policy, feedback = jnp.asarray(played.policy), played.feedback
        state, misfit, tally = learned
        state = self.learner.update(self.context, state, policy, feedback)
        if self.test is not None and misfit is not None:
            misfit = self.test.updated(self.models, misfit, policy, feedback, number)
        if self.tally is not None and tally is not None:
            p = jax.nn.one_hot(policy, self.tally.policies) if p is None else jnp.asarray(p)
            tally = tally + self.tally.added(self.models, policy, feedback, p)
        return Learned(state, misfit, tally)

    def replay(
        self, learned: Learned, played: Played, number: Int[Array, ""]
    ) -> tuple[Learned, Decision]:
        """Decides and learns in a round whose policy is already settled."""
        decision, state = self.decide(learned.state, played.shown)
        after = self.learn(learned._replace(state=state), played, number)
        self.checked_next(after.state, learned.state)
        return like(learned, after), decision

    def checked_next(self, state: PyTree, before: PyTree, *, exact: bool = False) -> PyTree:
        """Returns an updated state, if a loop can carry it in place of the one `before`."""
        return checked_state(shape_checks.update_name(self.learner), state, before, exact=exact)

    def is_ruled_out(self, state: PyTree, played: Played) -> Bool[Array, ""]:
        """Whether the updated learner has no model left, or none of `models` allows the round."""
        possible = ~self.learner.has_ruled_out_all(state)
        if self.may_forbid:
            logs = log_likelihoods(self.models, jnp.asarray(played.policy), played.feedback)
            possible &= logs.max() > -jnp.inf
        return ~possible

    def after_delay(
        self, deciding: PyTree, backlog: Backlog, played: Played, number: Int[Array, ""]
    ) -> tuple[PyTree, Backlog]:
        """With batches or delays, returns the state for the next decision, and the backlog."""
        batch, delay = self.deployment.batch, self.deployment.delay
        waiting = jax.tree.map(
            lambda ring, new: ring.at[number % (delay + 1)].set(new), backlog.waiting, played
        )
        arrived = jax.tree.map(lambda ring: ring[(number + 1) % (delay + 1)], waiting)
        learned = jax.lax.cond(
            number > delay,
            lambda state: self.replay(Learned(state), arrived, number)[0].state,
            lambda state: state,
            backlog.learner,
        )
        deciding = jax.lax.cond(number % batch == 0, lambda: learned, lambda: deciding)
        # Decisions from one state must not share their random draws.
        return self.learner.with_fresh_key(deciding, number), Backlog(learned, waiting)


def is_distribution(p: Float[Tensor, "*batch policies"]) -> Bool[Tensor, " *batch"]:
    return (p >= -_SUM_SLACK).all(axis=-1) & (abs(p.sum(axis=-1) - 1) <= _SUM_SLACK)


def has_proper_policies(decision: Decision) -> Bool[Array, ""] | np.bool_ | bool:
    """Whether any MDP policies that the decision brings hold distributions over the actions."""
    return True if decision.policies is None else is_distribution(decision.policies).all()


def strongly_typed(tree: PyTree) -> PyTree:
    """Returns `tree` as arrays whose dtypes a loop cannot change."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def round_key(seed: Int[Tensor, ""], number: ArrayLike) -> Key[Array, ""]:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), number)


def round_draws(
    seed: Int[Tensor, ""], number: Int[Array, ""]
) -> tuple[Float[Array, ""], Key[Array, ""]]:
    """The uniform number that picks a round's policy, and the environment's key."""
    policy_key, environment_key = jax.random.split(round_key(seed, number))
    return jax.random.uniform(policy_key), environment_key


@jax.jit
def _act(learner: Learner, context: PyTree, state: PyTree) -> tuple[Decision, PyTree]:
    """Jitted, so that all its callers share one trace."""
    return learner.act(context, state)


@jax.jit
def _start_test(test: MisfitTest, models: ModelClass) -> MisfitState:
    return test.start(models)
