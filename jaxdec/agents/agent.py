"""A learner that plays one round at a time against an environment outside JAX."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self, overload

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.agents import reports
from jaxdec.agents.experience import Experience
from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.warnings import warn_if_unconverged
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.arguments import required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.mdps.gym import play_episode
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.streams.base import Context, Stream
from jaxdec.objectives.goals.reward_free import reward_number
from jaxdec.results import misfit
from jaxdec.results.estimates import project
from jaxdec.rounds.arguments import LARGEST_SEED, checked_learner
from jaxdec.rounds.deployment import Played, require_off_policy
from jaxdec.rounds.problem import Problem, bind
from jaxdec.rounds.round import has_proper_policies, is_distribution
from jaxdec.storage.agents import AgentFile, SavedAgent

if TYPE_CHECKING:
    import gymnasium


class Agent:
    """A learner that plays one round at a time, in a loop of your own.

    Call `act` for a policy's number, play that policy, and pass the result to `observe`. In the
    field, `act` can decide a whole batch, and `observe` takes results that are late, out of order
    or from an old log.

    Args:
        learner: One of `jd.learners`, or your own, with one number for each parameter.
        models: The class that the learner knows, which may be continuous, or a stream of contexts.
        seed: Decides the draws from each round's distribution, and the learner's own key.
        rounds: The horizon, for learners whose constants depend on it. Play may go past it.
        prior: The learner's initial weights, with shape [models]. The default is uniform.
        floor: The least probability of each policy on offer, which is met by mixing in an even
            split. It makes a log fit to judge any other policy, and voids the learner's guarantees.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.ThompsonSampling(), models)
        >>> for _ in range(20):
        ...     arm = agent.act()
        ...     agent.observe(reward=arm == 1)
        >>> int(agent.posterior.argmax())
        1
    """

    _pending: tuple[int, tuple[Decision, int, PyTree]] | None  # a draw's number, and its result
    _shown: Context | None  # on a stream, the context that awaits feedback
    _awaits_feedback: bool
    _decisions: int  # how many were drawn since the last observation

    def __init__(
        self,
        learner: Learner,
        models: ModelClass | ContinuousClass | Stream,
        seed: int = 0,
        rounds: int | None = None,
        *,
        prior: ArrayLike | None = None,
        floor: float = 0,
    ) -> None:
        if batch := checked_learner(learner):
            raise ValueError(
                f"learner has parameters of batch shape {batch}, but an Agent plays one setting. "
                "Give each parameter one number."
            )
        problem = bind(learner, models, prior)
        rounds = None if rounds is None else checks.integer("rounds", rounds, least=1)
        seed = checks.integer("seed", seed, most=LARGEST_SEED)
        self._experience = Experience(learner, problem, seed, rounds, floor)
        self._summed_output: np.ndarray | float = 0.0
        self._unreported = np.zeros(self.models.shape[1], int)  # each policy's draws with no result
        self._latest: tuple[Decision, Int[np.ndarray, "*count"]] | None = None
        self._start_round()

    @overload
    def act(self) -> int: ...
    @overload
    def act(
        self,
        *,
        context: ArrayLike | None = None,
        count: int | None = None,
        available: ArrayLike | None = None,
    ) -> int | Int[np.ndarray, " count"]: ...
    def act(
        self,
        *,
        context: ArrayLike | None = None,
        count: int | None = None,
        available: ArrayLike | None = None,
    ) -> int | Int[np.ndarray, " count"]:
        """Draws a policy, or a batch of them, from the learner's decision.

        Afterwards `propensity` and `probabilities` say how likely they were, for your log.

        Args:
            context: On a stream, this round's features in your units. Several contexts along a
                first axis get a policy each.
            count: How many independent policies to draw from what is known now.
            available: On a stream, which arms are on offer, as True or False. The shape is [arms],
                or [contexts, arms]. The default is all of them.

        Returns:
            The policy's number, or an array of them for a `count` or for several contexts. For
            MDPs, `policies[number]` is the table to follow. Each call draws afresh, and an
            `observe` without `policy` belongs to the latest call. On a prior over MDPs, all the
            draws of a round are among the same `policies`.

        Raises:
            ValueError: If the learner's `p` is not a distribution over the policies.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> jd.Agent(jd.learners.ThompsonSampling(), models, prior=[0, 1]).act()
            1
            >>> jd.Agent(jd.learners.ThompsonSampling(), models, prior=[0, 1]).act(count=3).tolist()
            [1, 1, 1]
        """
        shown = reports.checked_context(self._problem.stream, context, available)
        contexts = reports.context_count(shown)
        count = contexts if count is None else checks.integer("count", count, least=1)
        if contexts not in (None, count):
            raise ValueError(f"count is {count}, but context holds {contexts}. Leave count out.")
        if shown is None and count is None:
            decision, policy, _ = self._decide(self._decisions)
            self._latest, self._decisions = (decision, np.asarray(policy)), self._decisions + 1
        else:
            self._latest = self._decide_afresh(shown, count)
        policies = self._latest_draws()[1]
        self._count_unreported(policies, 1)
        self._awaits_feedback, self._shown = count is None, shown if count is None else None
        return int(policies) if count is None else policies.copy()

    def observe(
        self,
        observation: PyTree = None,
        reward: ArrayLike | None = None,
        *,
        policy: ArrayLike | None = None,
        context: ArrayLike | None = None,
        available: ArrayLike | None = None,
    ) -> None:
        """Learns from the result of one round, or of a batch.

        A result counts in the same way whenever it arrives, and whoever chose its policy. So a
        replayed log gives the exact posterior. That holds as long as what was chosen, and what
        has been reported so far, did not depend on those rounds' own results. The bounds on
        regret do not survive delay.

        Args:
            observation: What the round showed besides rewards. A bandit shows nothing. A `finite`
                class shows the outcome's number, and partial monitoring the symbol. An MDP shows
                `(states, actions)`, with one of each for every step. A duel shows 1 if the first
                policy won and 0 if not, and on an MDP `(first trajectory, second trajectory, 1 or
                0)`.
            reward: The reward, in your units. For an MDP, it holds one for every step. Leave it out
                if rounds show no rewards.
            policy: The number or name of the policy that was played. The default is what `act`
                last returned. An array, even an empty one, makes this a batch. `reward` and
                `observation` then have an entry for each round, and a tuple of observations holds
                one array for each part.
            context: On a stream, the features for which `policy` was played, or one row for each
                round of a batch. It is needed whenever `policy` is given.
            available: What was passed to `act` with that context, if anything.

        Raises:
            ValueError: If no policy is known, if the values do not fit the class, or if every
                model rules them out. The agent is then as it was, even for a batch.

        Warns:
            MisfitWarning: Once, if the rounds so far reject the class. This round still counts.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> agent = jd.Agent(jd.learners.ThompsonSampling(), models, prior=[1, 0])
            >>> arm = agent.act()
            >>> agent.observe(reward=1)
            >>> agent.observe(reward=[0, 1, 1], policy=[1, 0, 0])
            >>> agent.round
            4
        """
        if policy is not None and not np.size(policy) and (reward is None or not np.size(reward)):
            return
        policy, reward, observation, context, available = reports.by_round(
            policy=policy,
            reward=reward,
            observation=observation,
            context=context,
            available=available,
        )
        policies, shown = self._played(policy, context, available)
        was_rejected = (self.misfit_at or 0) > 0
        if policies.ndim:
            log = reports.checked_log(self.models, policies, observation, reward, shown)
            output = self._experience.replay(log)
        else:
            output = self._learn(int(policies), observation, reward, shown)
        self._summed_output = self._summed_output + output
        self._count_unreported(policies, -1)
        self._start_round()
        test = self._experience.setup.test
        if test is not None and not was_rejected and (rejected_at := self.misfit_at or 0) > 0:
            misfit.warn_of_agent(rejected_at, test)

    def play(self, env: "gymnasium.Env") -> float:
        """Acts, plays one episode in a live Gymnasium environment, and observes it.

        Args:
            env: The environment. The class must come from `jd.models.from_gymnasium`, or number
                its states and actions in the same way.

        Returns:
            The episode's total reward.

        Example:
            >>> import jaxdec as jd
            >>> import gymnasium
            >>> lake = gymnasium.make("FrozenLake-v1", desc=["SG"], is_slippery=False)
            >>> models = jd.models.from_gymnasium([lake], horizon=2)
            >>> jd.Agent(jd.learners.ThompsonSampling(), models).play(lake)
            1.0
        """
        wanted = "a class of MDPs, not pairs"
        required_form("For play, models", self.models, TabularMDP, wanted)
        policy = np.asarray(self.policies)[self.act()]
        trajectory, rewards = play_episode(
            env, policy, np.random.default_rng([self._experience.now.seed, self.round])
        )
        self.observe(trajectory, rewards)
        return float(rewards.sum())

    def plan(self, reward: ArrayLike) -> Float[np.ndarray, " policies"]:
        """Plans for a reward, after reward-free exploration.

        Args:
            reward: One of the goal's rewards, as its table or its number.

        Returns:
            The recommended distribution over `policies`.

        Raises:
            ValueError: If the goal is not `jd.goals.RewardFree`, or does not list this reward.

        Example:
            >>> import jaxdec as jd
            >>> import numpy as np
            >>> sea = jd.models.deep_sea(2, size=2)
            >>> goal = jd.goals.RewardFree(np.eye(4).reshape(4, 2, 2) / 2)
            >>> agent = jd.Agent(jd.learners.ThompsonSampling(goal=goal), sea)
            >>> round(float(agent.plan(0).sum()), 6)
            1.0
        """
        if (rewards := self._problem.learner.goal.planning_rewards()) is None:
            raise ValueError("plan needs a learner with goal=jd.goals.RewardFree(reward_class).")
        with double_precision():
            return self.output[reward_number(reward, np.asarray(rewards))]

    def regret_certificate(self, delta: float = 0.05) -> float:
        """Bounds from above what the experiment has cost so far, from its data alone.

        The cost is the sum, over the policies that were played, of the best policy's value less
        their own. Each result counts as a play, and so does each draw of `act` whose result has not
        come. The bound is the largest cost in any model that the results leave plausible, as in
        `jd.Runs.regret_certificate`. The truth must be in the class, and whether a result has come
        must not depend on its outcome.

        Args:
            delta: The probability that the bound ever fails, however often you ask.

        Returns:
            The bound. Multiply it by `models.reward_scale()` if your rewards were rescaled. On
            `linear_gaussian` it is infinite until the pulled arms determine every arm's mean.

        Raises:
            ValueError: If the class is not finite, `beta_bernoulli` or `linear_gaussian`, if the
                data have rejected it, or if the agent was saved without its statistics.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> agent = jd.Agent(jd.learners.ThompsonSampling(), models)
            >>> agent.observe(reward=[1] * 10 + [0] * 5, policy=[0] * 10 + [1] * 5)
            >>> round(agent.regret_certificate(0.05), 6)
            2.0
        """
        if self._problem.stream is None and not self._problem.can_hold_a_real_truth():
            raise ValueError(
                "There is no regret certificate: it needs one fixed truth among the listed models, "
                "and their exact values. A sample, an MDP cover, a hybrid class and a Monte Carlo "
                "class promise no such thing. Use beta_bernoulli, linear_gaussian or a plain list."
            )
        if (rejected_at := self.misfit_at or 0) > 0:
            raise ValueError(
                "There is no regret certificate: it needs a truth in the class, which the data "
                f"rejected at round {rejected_at}. Pass your log to an agent with a wider class."
            )
        return self._experience.regret_certificate(self._unreported, delta)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the agent's state to one file, which holds no code.

        Args:
            path: The `.npz` file. If it exists, it is replaced whole or not at all.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> import tempfile
            >>> learner = jd.learners.ThompsonSampling()
            >>> agent = jd.Agent(learner, models)
            >>> arm = agent.act()
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     agent.save(f"{folder}/agent.npz")
            ...     restored = jd.Agent.load(f"{folder}/agent.npz", learner, models)
            >>> restored.act() == agent.act()
            True
        """
        known = self._experience
        saved = SavedAgent(
            seed=int(known.now.seed),
            rounds=known.rounds,
            round=self.round,
            awaits_feedback=self._awaits_feedback,
            output=np.asarray(self._summed_output),
            floor=float(known.deployment.floor or 0),
            decisions=self._decisions,
            keeps_wild_scale=known.keeps_wild_scale,
            unreported=self._unreported,
        )
        if self._decisions:
            saved = saved._replace(drawn=self._latest_draws()[1], probabilities=self.probabilities)
        if self._shown is not None:
            features, available = map(np.asarray, self._shown)
            saved = saved._replace(features=features, available=available)
        known.save(Path(path), saved)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        learner: Learner,
        models: ModelClass | ContinuousClass | Stream,
        *,
        seed: int | None = None,
    ) -> Self:
        """Restores an agent that `save` wrote.

        Args:
            path: The file.
            learner: The learner that the agent was made with, since the file holds no code.
            models: The class that the agent was made with.
            seed: A new seed for all later draws. Give each copy its own if one file is loaded many
                times, as by a server for each request, or the copies all draw the same policies.

        Returns:
            An agent that knows what the saved one did. Without `seed`, it goes on exactly as that
            one would. With it, a round on a prior over MDPs that awaited feedback is dropped.

        Raises:
            ValueError: If the file is damaged, or was saved with another learner or class.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> import tempfile
            >>> learner = jd.learners.ThompsonSampling()
            >>> agent = jd.Agent(learner, models)
            >>> arm = agent.act()
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     agent.save(f"{folder}/agent.npz")
            ...     restored = jd.Agent.load(f"{folder}/agent.npz", learner, models)
            >>> restored.act() == agent.act()
            True
        """
        if not (source := Path(path)).is_file():
            raise ValueError(f"path {str(source)!r} is not a file. Pass what was given to save.")
        file = AgentFile(source)
        saved = file.saved
        agent = cls(learner, models, saved.seed, saved.rounds, floor=saved.floor)
        agent._experience.restore(file)
        agent._summed_output = saved.output
        agent._awaits_feedback, agent._decisions = saved.awaits_feedback, saved.decisions
        if saved.probabilities is not None:
            decision = Decision(saved.probabilities, saved.probabilities)
            agent._latest = decision, np.asarray(saved.drawn)
        elif saved.awaits_feedback:  # format 2 holds no draws, but they follow from the seed
            agent.act()
        if saved.unreported is not None:
            agent._unreported = saved.unreported
        if saved.features is not None:
            agent._shown = Context(saved.features, np.asarray(saved.available))
        if seed is not None:
            agent._experience.reseed(checks.integer("seed", seed, most=LARGEST_SEED))
            agent._pending = None
            if not agent._problem.has_fixed_policies:
                agent._start_round()
        return agent

    @property
    def round(self) -> int:
        """How many rounds have been observed."""
        return int(self._experience.now.round)

    @property
    def models(self) -> ModelClass:
        """The class whose policies `act` numbers. For preferences, those are pairs.

        For a continuous class or a stream, it is one model that has its policies and their names.
        """
        return self._experience.models

    @property
    def estimate(self) -> int | None:
        """The number of the model into which `output` projects, for model estimation, or None."""
        if not self._problem.learner.goal.outputs_model_weights:
            return None
        with self._experience.computing():
            return int(project(self.models, self.output[None])[0])

    @property
    def misfit_at(self) -> int | None:
        """The round at which the data rejected every model of the class, or -1 if none has.

        If the truth is in the class, an agent ever rejects with probability at most 0.001. For
        `from_prior` that rests on a search, and is not proved. It is None for a family that has no
        test. See `jd.MisfitWarning`.
        """
        tested = self._experience.now.learned.misfit
        return None if tested is None else int(np.asarray(tested.rejected_at))

    @property
    def policies(self) -> Float[np.ndarray, "policies ..."] | None:
        """For MDPs, the tables [policies, steps, states, actions] that `act` numbers, or None.

        On a prior they are those of the coming round, and change after each `observe`.
        """
        if not self._problem.has_fixed_policies:
            return np.asarray(self.decision.policies)
        return self.models.policy_list()

    @property
    def decision(self) -> Decision:
        """The coming round's distribution `p`, with the bracket on its DEC.

        On a stream it needs a context, so it is the decision behind the latest `act`.
        """
        if self._problem.stream is not None:
            return self._latest_draws()[0]
        return self._decide(self._awaited_draw)[0]

    @property
    def probabilities(self) -> Float[np.ndarray, "*count policies"]:
        """The distribution from which the latest `act` drew, or a row for each draw of a batch.

        If the learner makes random draws of its own, as Thompson sampling does on a continuous
        class, it is the distribution given those. Such a log needs a `floor` to be of use.
        """
        return np.array(self._latest_draws()[0].p)

    @property
    def propensity(self) -> float | Float[np.ndarray, " count"]:
        """The probability of what the latest `act` returned, or of each policy in a batch."""
        decision, policies = self._latest_draws()
        chosen = np.take_along_axis(np.asarray(decision.p), policies[..., None], axis=-1)[..., 0]
        return chosen if chosen.ndim else float(chosen)

    @property
    def posterior(self) -> Float[np.ndarray, " models"] | dict[str, np.ndarray] | None:
        """The learner's weights over the models, or over its infosets, if it keeps any.

        On a continuous class it is a dictionary of arrays: "alpha" and "beta"; "mean" and
        "covariance"; "counts"; or the particles' flattened "parameters", their "means" and
        "weights", and the "effective_sample_size". On `unknown_mdp` it has the "moves", "visits"
        and "average_rewards" of each step, state and action, and the "reward_unit".
        """
        with double_precision():
            state = self._experience.now.learned.state
            return jax.tree.map(np.array, self._problem.learner.posterior_summary(state))

    @property
    def output(self) -> Float[np.ndarray, "*outputs"]:
        """The average of the observed rounds' recommendations; before any, the first round's."""
        return np.asarray(self._summed_output / self.round if self.round else self.decision.output)

    @property
    def _problem(self) -> Problem:
        return self._experience.problem

    def _start_round(self) -> None:
        self._pending, self._shown = None, None
        self._awaits_feedback, self._decisions = False, 0

    def _count_unreported(self, policies: Int[np.ndarray, "*count"], sign: int) -> None:
        if self._problem.has_fixed_policies:
            counts = np.bincount(policies.ravel(), minlength=len(self._unreported))
            self._unreported = np.maximum(self._unreported + sign * counts, 0)

    def _latest_draws(self) -> tuple[Decision, Int[np.ndarray, "*count"]]:
        if self._latest is None:
            raise ValueError("The agent has made no decision yet. Call act first.")
        return self._latest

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
            self._require_field("count")
        found, total = self._experience.decide_many(self._decisions, count or 1, shown), count or 1
        decision, policies = jax.tree.map(lambda part: part[0], found) if count is None else found
        decision, self._decisions = self._checked_decision(decision), self._decisions + total
        return decision, np.asarray(policies, int)

    def _checked_decision(self, decision: Decision) -> Decision:
        """Returns one decision, or a batch of them, in NumPy."""
        decision = jax.tree.map(lambda leaf: np.asarray(leaf)[()], decision)
        p = np.asarray(decision.p)
        if not (is_proper := is_distribution(p)).all():
            raise ValueError(
                f"{type(self._problem.learner).__name__}.act returned p={p[~is_proper][0]!s:.100} "
                f"in round {self.round + 1}, which is not a distribution over the class's "
                f"{p.shape[-1]} policies. Give each a probability of at least zero, and divide "
                "them by their sum."
            )
        if not has_proper_policies(decision):
            raise ValueError(
                f"{type(self._problem.learner).__name__} chose policies whose chances of the "
                "actions are not a distribution. Make them sum to one in each state."
            )
        if decision.converged is not None:
            warn_if_unconverged(decision.converged, decision.upper - decision.lower)
        return decision

    def _require_field(self, argument: str) -> None:
        """Refuses to part a policy from the round in which it was decided, if that is unsound."""
        require_off_policy(self._problem.learner, argument)
        if not self._problem.has_fixed_policies:
            raise ValueError(
                f"{argument} is given, but models numbers its policies anew in each round. Call "
                "act() and observe in turn, or use a finite sample such as models.draws(100)."
            )

    def _played(
        self, policy: ArrayLike | None, context: ArrayLike | None, available: ArrayLike | None
    ) -> tuple[Int[np.ndarray, "*rounds"], Context | None]:
        """Returns the policies and contexts that the arguments of `observe` stand for."""
        asked, shown = None, None
        if self._awaits_feedback:
            asked, shown = int(self._latest_draws()[1]), self._shown
        if policy is not None or context is not None or available is not None:
            given = reports.checked_context(self._problem.stream, context, available)
            is_same = given is None or (shown and np.array_equal(given.features, shown.features))
            asked, shown = (asked if is_same else None), given
        if policy is None and asked is None:
            raise ValueError(
                "observe has no round to finish. Call act() before each observe(), or pass the "
                "policy that was played, as you must after a batch or for an earlier context."
            )
        last = self.models.shape[1] - 1 if self._problem.has_fixed_policies else np.iinfo("i4").max
        drawn = None if self._latest is None else self._latest[1]
        policies = reports.checked_policies(
            self.models, asked if policy is None else policy, last, drawn
        )
        if not policies.ndim and reports.context_count(shown) is not None:
            raise ValueError(
                "context has an axis of rounds, but policy is one number. Pass one row of it, or "
                "make policy and reward lists."
            )
        if policies.ndim or policies != asked:
            self._require_field("policy")
        return policies, shown

    def _learn(
        self, policy: int, observation: PyTree, reward: object, shown: Context | None
    ) -> Float[np.ndarray, "*outputs"]:
        """Takes in one round, and returns its output."""
        offered = self.models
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
