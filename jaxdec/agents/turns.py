"""Matching the results that an agent is told with the policies that it handed out."""

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.agents import reports
from jaxdec.agents.experience import Experience
from jaxdec.core.warnings import warn_if_unconverged
from jaxdec.learners.decision import Decision
from jaxdec.models.streams.base import Context
from jaxdec.rounds.deployment import Played, require_off_policy
from jaxdec.rounds.round import has_proper_policies, is_distribution
from jaxdec.storage.agents import SavedAgent


class Turns:
    """The draws of an agent's coming round, and which of them awaits feedback.

    Attributes:
        summed_output: The sum of the observed rounds' recommendations.
        unreported: How many draws of each policy have no result yet.
    """

    _pending: tuple[int, tuple[Decision, int, PyTree]] | None  # a draw's number, and its result
    _shown: Context | None  # on a stream, the context that awaits feedback
    _awaits_feedback: bool
    _decisions: int  # how many were drawn since the last observation

    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        self.summed_output: np.ndarray | float = 0.0
        self.unreported = np.zeros(experience.models.shape[1], int)
        self._latest: tuple[Decision, Int[np.ndarray, "*count"]] | None = None
        self._start_round()

    def draw(self, shown: Context | None, count: int | None) -> Int[np.ndarray, "*count"]:
        """Returns `count` policies, or one that then awaits feedback."""
        if shown is None and count is None:
            decision, policy, _ = self._decide(self._decisions)
            self._latest, self._decisions = (decision, np.asarray(policy)), self._decisions + 1
        else:
            self._latest = self._decide_afresh(shown, count)
        policies = self.latest_draws()[1]
        self._count_unreported(policies, 1)
        self._awaits_feedback, self._shown = count is None, shown if count is None else None
        return policies

    def latest_draws(self) -> tuple[Decision, Int[np.ndarray, "*count"]]:
        if self._latest is None:
            raise ValueError("The agent has made no decision yet. Call act first.")
        return self._latest

    def coming_decision(self) -> Decision:
        return self._decide(self._awaited_draw)[0]

    def played(
        self, policy: ArrayLike | None, context: ArrayLike | None, available: ArrayLike | None
    ) -> tuple[Int[np.ndarray, "*rounds"], Context | None]:
        """Returns the policies and contexts that the arguments of `observe` stand for."""
        problem, models = self._experience.problem, self._experience.models
        asked, shown = None, None
        if self._awaits_feedback:
            asked, shown = int(self.latest_draws()[1]), self._shown
        if policy is not None or context is not None or available is not None:
            given = reports.checked_context(problem.stream, context, available)
            is_same = given is None or (shown and np.array_equal(given.features, shown.features))
            asked, shown = (asked if is_same else None), given
        if policy is None and asked is None:
            raise ValueError(
                "observe has no round to finish. Call act() before each observe(), or pass the "
                "policy that was played, as you must after a batch or for an earlier context."
            )
        last = models.shape[1] - 1 if problem.has_fixed_policies else np.iinfo("i4").max
        drawn = None if self._latest is None else self._latest[1]
        policies = reports.checked_policies(
            models, asked if policy is None else policy, last, drawn
        )
        if not policies.ndim and reports.context_count(shown) is not None:
            raise ValueError(
                "context has an axis of rounds, but policy is one number. Pass one row of it, or "
                "make policy and reward lists."
            )
        if policies.ndim or policies != asked:
            self._require_off_policy("policy")
        return policies, shown

    def finish(
        self,
        policies: Int[np.ndarray, "*rounds"],
        observation: PyTree,
        reward: object,
        shown: Context | None,
    ) -> None:
        """Takes in the results of what `played` returned, and starts the next round."""
        if policies.ndim:
            log = reports.checked_log(self._experience.models, policies, observation, reward, shown)
            output = self._experience.replay(log)
        else:
            output = self._learn(int(policies), observation, reward, shown)
        self.summed_output = self.summed_output + output
        self._count_unreported(policies, -1)
        self._start_round()

    def saved(self) -> SavedAgent:
        known = self._experience
        saved = SavedAgent(
            seed=int(known.now.seed),
            rounds=known.rounds,
            round=int(known.now.round),
            awaits_feedback=self._awaits_feedback,
            output=np.asarray(self.summed_output),
            floor=float(known.deployment.floor or 0),
            decisions=self._decisions,
            keeps_wild_scale=known.keeps_wild_scale,
            unreported=self.unreported,
        )
        if self._decisions:
            decision, drawn = self.latest_draws()
            saved = saved._replace(drawn=drawn, probabilities=np.asarray(decision.p))
        if self._shown is not None:
            features, available = map(np.asarray, self._shown)
            saved = saved._replace(features=features, available=available)
        return saved

    def restore(self, saved: SavedAgent) -> None:
        self.summed_output = saved.output
        self._awaits_feedback, self._decisions = saved.awaits_feedback, saved.decisions
        if saved.probabilities is not None:
            decision = Decision(saved.probabilities, saved.probabilities)
            self._latest = decision, np.asarray(saved.drawn)
        elif saved.awaits_feedback:  # format 2 holds no draws, but they follow from the seed
            self.draw(None, None)
        if saved.unreported is not None:
            self.unreported = saved.unreported
        if saved.features is not None:
            self._shown = Context(saved.features, np.asarray(saved.available))

    def reseed(self, seed: int) -> None:
        self._experience.reseed(seed)
        self._pending = None
        if not self._experience.problem.has_fixed_policies:
            self._start_round()

    def _start_round(self) -> None:
        self._pending, self._shown = None, None
        self._awaits_feedback, self._decisions = False, 0

    def _count_unreported(self, policies: Int[np.ndarray, "*count"], sign: int) -> None:
        if self._experience.problem.has_fixed_policies:
            counts = np.bincount(policies.ravel(), minlength=len(self.unreported))
            self.unreported = np.maximum(self.unreported + sign * counts, 0)

    @property
    def _awaited_draw(self) -> int:
        """The number of this round's draw that awaits feedback, or else of its first."""
        return self._decisions - 1 if self._awaits_feedback else 0

    def _decide(self, number: int) -> tuple[Decision, int, PyTree]:
        if self._pending is None or self._pending[0] != number:
            decision, policy, state = self._experience.decide(number, None)
            self._pending = number, (self._checked_decision(decision), int(policy), state)
        return self._pending[1]

    def _decide_afresh(
        self, shown: Context | None, count: int | None
    ) -> tuple[Decision, Int[np.ndarray, "*count"]]:
        if count is not None:
            self._require_off_policy("count")
        found, total = self._experience.decide_many(self._decisions, count or 1, shown), count or 1
        decision, policies = jax.tree.map(lambda part: part[0], found) if count is None else found
        decision, self._decisions = self._checked_decision(decision), self._decisions + total
        return decision, np.asarray(policies, int)

    def _checked_decision(self, decision: Decision) -> Decision:
        """Returns one decision, or a batch of them, in NumPy."""
        decision = jax.tree.map(lambda leaf: np.asarray(leaf)[()], decision)
        p, name = np.asarray(decision.p), type(self._experience.problem.learner).__name__
        if not (is_proper := is_distribution(p)).all():
            raise ValueError(
                f"{name}.act returned p={p[~is_proper][0]!s:.100} in round "
                f"{self._experience.now.round + 1}, which is not a distribution over the class's "
                f"{p.shape[-1]} policies. Give each a probability of at least zero, and divide "
                "them by their sum."
            )
        if not has_proper_policies(decision):
            raise ValueError(
                f"{name} chose policies whose chances of the actions are not a distribution. Make "
                "them sum to one in each state."
            )
        if decision.converged is not None:
            warn_if_unconverged(decision.converged, decision.upper - decision.lower)
        return decision

    def _require_off_policy(self, argument: str) -> None:
        """Refuses to part a policy from the round in which it was decided, if that is unsound."""
        require_off_policy(self._experience.problem.learner, argument)
        if not self._experience.problem.has_fixed_policies:
            raise ValueError(
                f"{argument} is given, but models numbers its policies anew in each round. Call "
                "act() and observe in turn, or use a finite sample such as models.draws(100)."
            )

    def _learn(
        self, policy: int, observation: PyTree, reward: object, shown: Context | None
    ) -> Float[np.ndarray, "*outputs"]:
        """Takes in one round, and returns its output."""
        offered = self._experience.models
        if shown is None:
            decision, _, state = self._decide(self._awaited_draw)
        else:
            decision, _, state = self._experience.decide(self._awaited_draw, shown)
        if decision.policies is not None:
            offered = offered.replace(policies=decision.policies)
        played = Played(
            policy, reports.checked_feedback(offered, policy, observation, reward), shown
        )
        told = f"observation={observation!r:.200}, reward={reward!r:.200} under policy {policy}"
        self._experience.learn(state, played, told)
        return np.asarray(decision.output)
