"""What an agent has learned, and the calls into JAX that use it or add to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxdec.agents import reports, steps
from jaxdec.agents.steps import Position
from jaxdec.core import checks
from jaxdec.core.resources import Resources, double_precision
from jaxdec.core.user_code import revision, revision_of
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.streams.base import Context
from jaxdec.models.streams.live import LiveStream
from jaxdec.models.streams.tables import RewardTable
from jaxdec.rounds.deployment import Played
from jaxdec.rounds.problem import Problem, bind
from jaxdec.rounds.round import Learned, Setup
from jaxdec.runs.job import Job
from jaxdec.storage.agents import AgentFile, SavedAgent, layout_of, write_agent
from jaxdec.storage.probe import Probe
from jaxdec.storage.recognition import Recogniser

# Every load replays so many rounds of the user's code, so they are few.
_PROBE_ROUNDS = 1024


class Experience:
    """A learner on a problem, with its state. `Turns` knows which draws await results.

    Attributes:
        given: The learner and the class, which identify a saved agent.
        models: The problem's decision class.
        now: The seed, and what has been learned.
        keeps_wild_scale: Whether a stream's features are scaled by all values, wild ones included.
    """

    def __init__(
        self, learner: Learner, problem: Problem, seed: int, rounds: int | None, floor: object
    ) -> None:
        self.given: dict[str, Any] = {"learner": learner, "models": problem.given}
        if problem.stream is not None:
            problem = bind(learner, problem.stream.for_live_contexts())
        self.problem, self.rounds, self.keeps_wild_scale = problem, rounds, False
        self.models = problem.decision_class()
        self.deployment = problem.checked_deployment(self.models.shape[1], 1, 0, floor)
        self._revision = object()
        with self.computing():
            state = steps.first_state(self.setup, problem.prior, seed)
            learned = Learned(state, self.setup.first_misfit(), self.setup.first_tally())
            self.now = Position(seed, learned, 0)
            self._layout = layout_of(state)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Computes in float64, with tables that were prepared by the user's code as it is now."""
        with double_precision():
            current = revision_of(self.given)
        with revision(current):
            if current != self._revision:
                self._prepare()
                self._revision, self._recogniser = current, Recogniser(self.given)
            with double_precision():
                yield

    def decide(self, number: int, shown: Context | None) -> tuple[Decision, jax.Array, PyTree]:
        """Returns the round's draw with this number: its decision, its policy and its state."""
        # Policies that the learner's own draws bring must stay the same all round.
        renews_keys = number > 0 and self.problem.has_fixed_policies
        with self.computing():
            return steps.decide(renews_keys, self.setup, self.now, number, shown)

    def decide_many(
        self, first: int, count: int, shown: Context | None
    ) -> tuple[Decision, Int[np.ndarray, " count"]]:
        """Returns `count` of the round's draws. `shown` is one context, or one for each."""
        checks.memory(f"{count:,} decisions", 48.0 * count * self.models.shape[1], "Lower count.")
        has_own, parts = reports.context_count(shown) is not None, []
        with self.computing():
            for rows, length in steps.chunks(count):
                some = jax.tree.map(itemgetter(rows), shown) if has_own else shown
                found = steps.decide_afresh(has_own, self.setup, self.now, first + rows, some)
                parts.append(jax.tree.map(itemgetter(slice(length)), jax.device_get(found)))
        return jax.tree.map(lambda *part: np.concatenate(part), *parts)

    def learn(self, state: PyTree, played: Played, told: str) -> None:
        """Takes in one round, whose decision left `state`. Errors describe it as `told`."""
        reports.require_fitting(self.problem.stream, played)
        decided = self.now._replace(learned=self.now.learned._replace(state=state))
        with self.computing():
            learned, is_ruled_out = steps.learn(self.setup, decided, played)
        if is_ruled_out:
            raise _ruled_out_error(told)
        self.now = Position(self.now.seed, learned, self.now.round + 1)

    def replay(self, log: Played) -> Float[np.ndarray, "*outputs"]:
        """Takes in all these rounds or none of them, and returns the sum of their outputs."""
        reports.require_fitting(self.problem.stream, log)
        now, outputs = self.now, []
        with self.computing():
            for rows, length in steps.chunks(np.size(log.policy)):
                done = steps.replay(self.setup, now, jax.tree.map(itemgetter(rows), log), length)
                now = Position(now.seed, done.learned, now.round + int(done.rounds))
                if done.is_ruled_out:
                    raise _ruled_out_error(f"entry {now.round - self.now.round - 1} of the batch")
                outputs.append(np.asarray(done.output))
        self.now = now
        return np.sum(outputs, axis=0)

    def regret_certificate(self, unreported: Int[np.ndarray, " policies"], delta: object) -> float:
        """Bounds the regret of the rounds so far, and of so many more plays of each policy."""
        tally = self.now.learned.tally
        if tally is not None:
            tally = np.array(tally)
            tally[1 : 1 + len(unreported)] += unreported
        with self.computing():
            return float(self._certifier.certificates(tally, self.now.round, delta))

    def reseed(self, seed: int) -> None:
        with self.computing():
            state = steps.reseeded(self.setup, self.now.learned.state, seed)
        self.now = Position(seed, self.now.learned._replace(state=state), self.now.round)

    def save(self, path: Path, saved: SavedAgent) -> None:
        state, misfit, tally = self.now.learned
        saved = saved._replace(tally=None if tally is None else np.asarray(tally))
        with self.computing():
            signature = self._recogniser.signature(self._probe)
            write_agent(path, saved, signature, state, self._layout, misfit)

    def restore(self, file: AgentFile) -> None:
        with self.computing():
            file.require_made_with(self._recogniser, self._probe)
        stream = self.problem.stream
        # An oracle that learned from features on one scale would misread them on another.
        if file.saved.keeps_wild_scale and stream is not None and stream.units.sets_values_aside:
            plain = stream.replace(units=stream.units.replace(bulk=None))
            self.problem = bind(self.given["learner"], plain)
            self._revision, self.keeps_wild_scale = object(), True
        with self.computing():
            state, misfit, tally = self.now.learned
            tally = tally if file.saved.tally is None else file.saved.tally
            learned = Learned(file.state_like(state), file.misfit_state_like(misfit), tally)
        self.now = Position(self.now.seed, learned, file.saved.round)

    def _prepare(self) -> None:
        problem = self.problem
        self.models = problem.decision_class()
        with double_precision():
            models, context, _ = problem.prepare(self.models, self.rounds, Resources.checked())
            self._certifier, tally = problem.certifier(self.models)
            shared = models, context, self.deployment, tally
            setup = problem.setup(*shared, is_tested=True, may_forbid=True)
            self.setup: Setup = jax.device_put(setup)

    def _probe(self, learner: Learner, code: frozenset[str]) -> Probe | None:
        """Returns episodes against the agent's own class, or None if it cannot be simulated."""
        models = self.given["models"]
        models = _made_up(models) if isinstance(models, LiveStream) else models
        job = Job.checked(learner, models, None, _PROBE_ROUNDS, 1, None, (), 1)
        probe = job.probe(self.setup.models, self.setup.context, learner, code)
        try:
            probe.blank_inputs(probe.tasks[0])
        except NotImplementedError:  # a family that only ever meets an agent needs no `sample`
            return None
        return probe


def _made_up(stream: LiveStream) -> RewardTable:
    """Returns rows on the stream's scale, whose rewards depend on their features."""
    units, rng = stream.units, np.random.default_rng(0)
    scale = units.bulk or units
    scores = rng.normal(size=(_PROBE_ROUNDS, *units.feature_shape))
    slopes = rng.normal(size=(units.arms, len(units.centre)))
    leads = np.einsum("rad,ad->ra" if units.for_each_arm else "rd,ad->ra", scores, slopes)
    rewards = units.least_reward + units.reward_span * (leads > rng.normal(size=leads.shape))
    offered = rng.random(leads.shape) < np.r_[1, np.full(units.arms - 1, 0.9)]
    return RewardTable(units, scale.centre + scores / scale.factor, False, rewards, offered)


def _ruled_out_error(what: str) -> ValueError:
    return ValueError(
        f"Every model still in play rules out {what}. The agent is unchanged. Check the values, or "
        "use a class with a model that allows them."
    )
