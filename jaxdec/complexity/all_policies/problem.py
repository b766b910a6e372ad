"""A DEC over every Markov policy: its games on lists of policies, and its best replies."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.all_policies import recursions
from jaxdec.complexity.all_policies.best_reply import BestReply
from jaxdec.complexity.all_policies.ratios import RatioBound
from jaxdec.complexity.all_policies.recursions import Recursions
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.references import point_masses
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.availability import filled
from jaxdec.models.episodic.base import reward_table
from jaxdec.models.facts import overrides
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.dec import AtReference, Objective
from jaxdec.objectives.divergence import Divergence, average_divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.goals.regret import Regret
from jaxdec.objectives.goals.reward_free import RewardFree
from jaxdec.solvers.certificate import Accuracy, Certifier
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

# The search cannot serve a goal that overrides these methods.
_OUTPUT_HOOKS = "decision_class", "output", "planning_rewards"
_PAYOFF_HOOKS = "losses", "prepare", "game", "lower_tables"
# Each shape compiles, so policies are evaluated in chunks, and lists are padded to a few lengths.
CHUNK = 16
_SHORTEST_LIST = 64
_LIST_GROWTH = 4
# The game on a list may use this share of the width that the whole bracket is allowed.
_LIST_SHARE = 0.25
# If planning in every model computes more entries, a class keeps to its list unless asked.
_MAX_PLANNING = 1e9
_ENTRIES_AT_ONCE = 2**22
# The range of sizes of a grid of likelihood ratios.
_MIN_POINTS = 256
_MAX_POINTS = 8192


class Columns(NamedTuple):
    """A list of policies, with their gaps to the true optima and their divergences."""

    policies: Float[np.ndarray, "policies steps states actions"]
    gaps: Float[np.ndarray, "models rewards policies"]
    divergences: Float[np.ndarray, "models policies"]

    def joined(self, more: "Columns") -> "Columns":
        return Columns(
            np.concatenate([self.policies, more.policies]),
            np.concatenate([self.gaps, more.gaps], axis=-1),
            np.concatenate([self.divergences, more.divergences], axis=-1),
        )


@dataclass(frozen=True, eq=False)
class Problem:
    """All of a DEC over every policy that depends on neither gamma nor the reference.

    Attributes:
        models: The goal's decision class. Its list ends with the optimal policies that it lacked.
        reward_class: For reward-free learning, the rewards on the class's scale. Otherwise None.
        optima: Each model's best value over all policies, for each reward.
    """

    models: TabularMDP
    goal: Goal
    divergence: str
    reward_class: Float[np.ndarray, " rewards #steps states actions"] | None
    optima: Float[np.ndarray, "models rewards"]
    resources: Resources

    @classmethod
    def checked(cls, models: ModelClass, options: DecOptions) -> "Problem":
        """Refuses what the search cannot serve, and plans in each model."""
        goal, divergence, resources = options.goal, options.divergence, options.resources
        if fault := _obstacle(models, goal, divergence, options.mixture):
            raise ValueError(
                f"The search over all policies {fault}. Leave out policies and search_budget, to "
                "use the class's list."
            )
        resources = replace(resources, devices=resources.devices[:1], splits_models=False)
        with resources.in_use():
            mdps = goal.decision_class(models).structure().form(TabularMDP)
            assert mdps is not None
            reward_class = goal.planning_rewards()
            if reward_class is not None:
                tables = np.reshape(reward_class, (len(reward_class), -1, *mdps.layout[1:]))
                reward_class = mdps.scale.apply(filled(tables, mdps.available))
            optima, policies = _planned(mdps, _reward_tables(mdps, reward_class))
            mdps = mdps.with_extra_policies(policies)
        return cls(mdps, goal, str(divergence), reward_class, optima, resources)

    @property
    def optimum_error(self) -> float:
        """A bound on the rounding in a weighted mean of `optima`, and in planning for them."""
        roundings = 2 * (self.models.value_roundings() + self.optima.size)
        return roundings * math.ulp(1) * float(self.optima.max())

    def bound_without_search(
        self, model: int, gamma: float, reference: Float[np.ndarray, " models"]
    ) -> float:
        """Returns a lower bound over all policies, from the adversary that always picks `model`.

        No gap is negative, and no policy shows more than the most revealing one for each pair.
        """
        if np.flatnonzero(reference).tolist() == [model]:
            return 0.0
        price, others = point_masses(model, len(reference)), np.flatnonzero(reference)
        size = max(_ENTRIES_AT_ONCE // recursions.term_size(self.models), 1)
        total = 0.0
        for first in range(0, len(others), size):
            part = np.zeros(len(reference))
            part[others[first : first + size]] = reference[others[first : first + size]]
            terms = recursions.divergences(self.models, self.divergence, price, part)
            total += self.search_for(terms, len(reference)).ceiling
        return -gamma * total * (1 + 4 * math.ulp(1))

    def search_for(self, parts: list[Recursions], weights: int) -> BestReply:
        """Returns the search for the best total of `parts`, whose terms mix so many weights."""
        return BestReply(Recursions.total(parts), _available(self.models), 2 * weights + 32)

    def as_policies(
        self, actions: Int[np.ndarray, "policies steps states"]
    ) -> Float[np.ndarray, "policies steps states actions"]:
        """Returns tables of probabilities, which are equal for policies that act alike.

        Where a policy cannot go, it takes the first available action.
        """
        one_hot, first = np.eye(self.models.layout[2]), _available(self.models).argmax(axis=-1)
        return one_hot[np.where(self.models.planner().visited(one_hot[actions]), actions, first)]

    def columns(
        self,
        policies: Float[np.ndarray, "policies steps states actions"],
        reference: Float[np.ndarray, " models"],
    ) -> Columns:
        """Evaluates `policies` in every model."""
        count, chunks = len(policies), []
        size = 32.0 * (self.optima.size + len(self.models)) * _padded_length(count)
        checks.memory("The policies' values", size, "Use fewer models or rewards.")
        for first in range(0, count, CHUNK):
            chunk = self.models.with_policies(policies[(first + np.arange(CHUNK)) % count])
            chunks.append(_evaluate(chunk, self.reward_class, reference, self.divergence))
        values, divergences = (
            np.concatenate(parts, axis=-1)[..., :count] for parts in zip(*chunks, strict=True)
        )
        return Columns(policies, (self.optima[..., None] - values).clip(0), divergences)

    def solve(
        self,
        columns: Columns,
        gamma: float,
        reference: Float[np.ndarray, " models"],
        settings: Settings,
    ) -> tuple[Solution[np.ndarray], Accuracy]:
        """Returns the solution of the game on `columns`, and the accuracy that `settings` ask for.

        Its upper bound holds over all policies, and its lower bound only over these.
        """
        count = len(columns.policies)
        sources = np.arange(_padded_length(count)) % count
        models = self.models.with_policies(columns.policies[sources])
        tables = columns.gaps[..., sources], columns.divergences[:, sources]
        for attempt in (settings.without_fallback() or settings, settings):
            found = _solve(models, self.goal, *tables, gamma, reference, attempt, self.divergence)
            solution, accuracy = jax.device_get(found)
            if solution.converged:
                break

        def folded(weights: Float[np.ndarray, " padded"]) -> Float[np.ndarray, " policies"]:
            return np.bincount(sources, weights)

        output = np.apply_along_axis(folded, -1, solution.output)
        return solution.replace(p=folded(solution.p), output=output, warm_start=None), accuracy

    def best_replies(
        self,
        columns: Columns,
        nu: Float[np.ndarray, "models rewards"],
        gamma: float,
        reference: Float[np.ndarray, " models"],
        planning: float,
    ) -> list[tuple[BestReply, Float[np.ndarray, " policies"]]]:
        """Returns a search for each of the learner's distributions, and the columns' scores in it.

        Against `nu`, the game pays the mean of `optima`, less the sum of these scores. The first
        search has a `RatioBound`, if `planning` entries are enough for a useful grid.
        """
        prices = gamma * nu.sum(axis=1)
        parts = [recursions.divergences(self.models, self.divergence, prices, reference)]
        scores = [prices @ columns.divergences]
        for index, rewards in enumerate(_reward_tables(self.models, self.reward_class)):
            parts.append([recursions.values(self.models, rewards, nu[:, index])])
            scores.append(nu[:, index] @ (self.optima[:, index, None] - columns.gaps[:, index]))
        if not self.goal.separate_output:
            parts, scores = [parts[0] + parts[1]], [scores[0] + scores[1]]
        searches = [self.search_for(part, nu.size + len(reference)) for part in parts]
        pairs = np.count_nonzero(prices) * np.count_nonzero(reference)
        if planning >= _MIN_POINTS * pairs * math.prod(self.models.layout) > 0:
            searches[0] = self._with_ratios(searches[0], parts[0], prices, reference, planning)
        return list(zip(searches, scores, strict=True))

    def _with_ratios(
        self,
        search: BestReply,
        parts: list[Recursions],
        prices: Float[np.ndarray, " models"],
        reference: Float[np.ndarray, " models"],
        planning: float,
    ) -> BestReply:
        score = recursions.in_threes(self.models, parts, prices, reference)
        if score is None or self.models.horizon == 1:
            return search
        points = min(int(planning / RatioBound.cost(score)), _MAX_POINTS)
        if points < _MIN_POINTS:
            return search
        roundings = search.roundings + len(score.starts) + 4  # for sharing out the gains
        return BestReply(score, search.available, roundings, RatioBound(score, points))


def ranges_over_all_policies(
    models: ModelClass,
    goal: Goal,
    divergence: Divergence,
    mixture: bool,
    policies: str | None,
    search_budget: float | None = None,
) -> bool:
    """Returns whether the user asked for all policies, or left the list to jaxdec where it can."""
    if policies is not None or search_budget is not None:
        return policies != "listed"
    mdps, rewards = models.structure().form(TabularMDP), goal.planning_rewards()
    if mdps is None or not mdps.extendable or _obstacle(models, goal, divergence, mixture):
        return False
    terms = len(mdps) * (1 if rewards is None else len(rewards))
    return terms * recursions.term_size(mdps) <= _MAX_PLANNING


def _obstacle(models: ModelClass, goal: Goal, divergence: Divergence, mixture: bool) -> str | None:
    """Returns why the payoffs are not sums of recursions over an MDP's steps, if they are not."""
    name = type(models).__name__
    if models.structure().form(TabularMDP) is None:
        return f"needs a class of tabular MDPs, but models is a {name}"
    if not models.facts().has_standard_divergences:
        return f"needs an MDP's usual values and divergences, but {name} redefines them"
    if not scores_gaps(goal):
        return f"serves the goals Regret, PAC and RewardFree, but goal is {type(goal).__name__}"
    if callable(divergence):
        return "needs divergence to be 'rl' or 'hellinger', but it is a function"
    return "cannot serve mixture=True, since a mixture of MDPs is not Markov" if mixture else None


def scores_gaps(goal: Goal) -> bool:
    """Returns whether the goal's losses are gaps in value, for the class's or planned rewards."""
    if goal.planning_rewards() is None:
        return goal.scores_value_gaps() and not overrides(type(goal), Regret, _OUTPUT_HOOKS)
    return not overrides(type(goal), RewardFree, _OUTPUT_HOOKS + _PAYOFF_HOOKS)


def _available(models: TabularMDP) -> Bool[np.ndarray, "steps states actions"]:
    return np.broadcast_to(True if models.available is None else models.available, models.layout)


def _reward_tables(
    models: TabularMDP, reward_class: Float[np.ndarray, " rewards #steps states actions"] | None
) -> Float[np.ndarray, " rewards #models #steps states actions"]:
    return np.asarray(models.rewards)[None] if reward_class is None else reward_class[:, None]


def _planned(
    models: TabularMDP, rewards: Float[np.ndarray, " rewards #models #steps states actions"]
) -> tuple[Float[np.ndarray, "models rewards"], Float[np.ndarray, "policies steps states actions"]]:
    """Returns each model's optimal value for each reward, and policies that attain them all."""
    size = 48.0 * len(rewards) * len(models) * math.prod(models.layout)
    checks.memory("The optimal policies", size, "Use fewer models or rewards.")
    optima, actions = [], []
    for table in rewards:
        values = recursions.values(models, table, np.ones(len(models)))
        q_values = np.where(_available(models), values.optimal_q_values(), -np.inf)
        optima.append((values.starts * q_values[:, 0].max(axis=-1)).sum(axis=-1))
        actions.append(q_values.argmax(axis=-1))
    return np.stack(optima, axis=1), np.eye(models.layout[2])[np.concatenate(actions)]


def _padded_length(count: int) -> int:
    length = _SHORTEST_LIST
    while length < count:
        length *= _LIST_GROWTH
    return length


@partial(jax.jit, static_argnums=3)
def _evaluate(
    models: TabularMDP,
    reward_class: Float[Array, " rewards #steps states actions"] | None,
    reference: Float[Array, " models"],
    divergence: str,
) -> tuple[Float[Array, "models rewards policies"], Float[Array, "models policies"]]:
    """Returns the listed policies' values and divergences."""
    divergences = average_divergence(divergence, models, models, reference, mixture=False)
    if reward_class is None:
        return models.expected_total(reward_table(models))[:, None], divergences
    return models.values_for(reward_class), divergences


@partial(jax.jit, static_argnums=7)
def _solve(
    models: TabularMDP,
    goal: Goal,
    gaps: Float[Array, "models rewards policies"],
    divergences: Float[Array, "models policies"],
    gamma: Float[Array, ""],
    reference: Float[Array, " models"],
    settings: Settings,
    divergence: str,
) -> tuple[Solution[Array], Accuracy]:
    objective = Objective(models, goal, gaps, jnp.max(gaps), None, divergence, mixture=False)
    listed = AtReference(objective, reference, divergences, None)
    wanted = Certifier.of(listed.game(gamma), settings.atol, settings.rtol)
    tighter = settings.replace(atol=_LIST_SHARE * wanted.atol, rtol=_LIST_SHARE * wanted.rtol)
    return listed.solve(gamma, tighter), Accuracy(wanted.scale, wanted.atol, wanted.rtol)
