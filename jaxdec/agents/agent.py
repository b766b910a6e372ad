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
from jaxdec.agents.turns import Turns
from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.arguments import required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.mdps.gym import play_episode
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.streams.base import Stream
from jaxdec.objectives.goals.reward_free import reward_number
from jaxdec.results import misfit
from jaxdec.results.estimates import project
from jaxdec.rounds.arguments import LARGEST_SEED, checked_learner
from jaxdec.rounds.problem import Problem, bind
from jaxdec.storage.agents import AgentFile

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
        self._turns = Turns(self._experience)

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
        policies = self._turns.draw(shown, count)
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
        policies, shown = self._turns.played(policy, context, available)
        was_rejected = (self.misfit_at or 0) > 0
        self._turns.finish(policies, observation, reward, shown)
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
        return self._experience.regret_certificate(self._turns.unreported, delta)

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
        self._experience.save(Path(path), self._turns.saved())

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
        agent._turns.restore(saved)
        if seed is not None:
            agent._turns.reseed(checks.integer("seed", seed, most=LARGEST_SEED))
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
            return self._turns.latest_draws()[0]
        return self._turns.coming_decision()

    @property
    def probabilities(self) -> Float[np.ndarray, "*count policies"]:
        """The distribution from which the latest `act` drew, or a row for each draw of a batch.

        If the learner makes random draws of its own, as Thompson sampling does on a continuous
        class, it is the distribution given those. Such a log needs a `floor` to be of use.
        """
        return np.array(self._turns.latest_draws()[0].p)

    @property
    def propensity(self) -> float | Float[np.ndarray, " count"]:
        """The probability of what the latest `act` returned, or of each policy in a batch."""
        decision, policies = self._turns.latest_draws()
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
        summed = self._turns.summed_output
        return np.asarray(summed / self.round if self.round else self.decision.output)

    @property
    def _problem(self) -> Problem:
        return self._experience.problem
