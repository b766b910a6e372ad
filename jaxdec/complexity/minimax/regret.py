"""The minimax regret of a class, bracketed over an array of horizons."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.dec import generate
from jaxdec.complexity.all_policies.problem import Problem, ranges_over_all_policies
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.gap_table import ULP, GapTable
from jaxdec.complexity.minimax.algorithms import upper_bounds
from jaxdec.complexity.minimax.dynamic_programming import CountTree
from jaxdec.complexity.minimax.lower_bounds import ChangeOfMeasure, hard_pairs
from jaxdec.complexity.references import point_masses
from jaxdec.core import checks
from jaxdec.core.bracket import Bracket
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import ALL_POLICIES
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.solve import DEFAULTS

_MAX_SOLVED = 24  # horizons, from which the others get their bounds
_CONVERGED_SHARE = 1e-3
_MAX_LISTED = 256  # an MDP's deterministic policies are all listed if there are no more
_TINY_GAMMA = 1e-12


@dataclass(frozen=True, eq=False)
class MinimaxRegret(Bracket):
    r"""A certified bracket on what the best algorithm suffers, as `minimax_regret` returns it.

    The arrays have the shape of `rounds`. Bounds are on the class's scale of values, so multiply
    them by `models.reward_scale()` for your own units. It is `converged` within a thousandth.

    Attributes:
        lower: Every algorithm has at least this expected total regret on some model. For PAC
            learning, it bounds the expected gap of the recommendation instead.
        upper: Some algorithm has at most this on every model.
        rounds: The horizons.
        goal: The goal that was asked for.
        lower_from: The name of the argument that gave `lower`.

            - `"change of measure"` compares each model with the reference, by KL divergence.
            - `"dynamic programming"` is the least mean loss under a prior, on a tiny class.
            - `"first round"` is the regret of a round played with no observations.
            - `"two models"` is Le Cam's method, for MDPs with too many policies to list.
        upper_from: The name of the argument that gave `upper`. Below, :math:`B` policies are best
            in some model, and their values span :math:`d` dimensions.

            - `"best fixed distribution"` plays one distribution, and learns nothing.
            - `"Thompson sampling"` is :math:`\sqrt{2 \sigma^2 d T \log B}`, if a round shows a
              reward that is :math:`\sigma`-sub-Gaussian under every mixture of the models.
            - `"bandit of the best policies"` is :math:`\sqrt{2 B T}` times the range of the
              reward, if a round shows a bounded one.
            - `"E2D"` is :math:`\sqrt{2 c d T \log N}`, if two models' values differ by at most
              :math:`\sqrt{c}` times their Hellinger distance.
            - `"explore then commit"` explores in a fixed way, and then trusts the likeliest model.
            - `"follow the likeliest"` always plays the best policy of the likeliest model.
            - `"dynamic programming"` mixes Bayes-optimal algorithms, on a tiny class.
        reference: The witness of `lower`, as weights on the models along a last axis. A change of
            measure passes them to `models.kl_from_blend`. The other arguments use them as a prior.
        reference_rounds: The horizon at which that witness was certified. It may differ from
            `rounds`, since total regret never falls with the horizon, and the bound for each round
            never rises.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.minimax_regret(models, rounds=10)
        >>> print(found.upper_from, found.reference.round(1))
        dynamic programming [0.4 0.6]
    """

    rounds: Int[np.ndarray, " *batch"]
    goal: Goal
    lower_from: Shaped[np.ndarray, " *batch"]
    upper_from: Shaped[np.ndarray, " *batch"]
    reference: Float[np.ndarray, "*batch models"] = field(repr=False)
    reference_rounds: Int[np.ndarray, " *batch"] = field(repr=False)


class _LowerBound(NamedTuple):
    """A bound at one horizon, on the total regret or on the recommendation."""

    value: float
    rounds: int
    name: str
    reference: Float[np.ndarray, " models"]

    def at(
        self, horizons: Int[np.ndarray, " horizons"], is_pac: bool
    ) -> Float[np.ndarray, " horizons"]:
        """Returns what this bound proves at other horizons."""
        if is_pac:
            return np.where(horizons <= self.rounds, self.value, 0)
        # A prior's best algorithm could repeat a short one, so its mean loss scales down too.
        shares = horizons / self.rounds
        if self.name != "change of measure":
            shares = 1 / np.ceil(self.rounds / horizons)
        return self.value * np.minimum(shares, 1) * (1 - 4 * ULP)


@follows_user_code
def minimax_regret(
    models: ModelClass,
    rounds: ArrayLike,
    goal: Goal = REGRET,
    *,
    policies: str | None = None,
    device: Devices = None,
    memory: float | str | None = None,
) -> MinimaxRegret:
    r"""Brackets the expected regret of the best possible algorithm, on the model worst for it.

    With :math:`g^M(\pi)` the gap between the best value in model :math:`M` and that of policy
    :math:`\pi`, and algorithms that know the horizon and play one policy in each round, it is

    .. math:: \min_{\text{algorithm}} \max_M \; \mathbb{E}^M \sum_{t=1}^T g^M(\pi_t).

    For PAC learning, the sum gives way to the gap of one recommendation, made after :math:`T`
    rounds of free exploration.

    The lower bound assumes no constant. It holds against any reference, in the class or not, and a
    search looks for the best one. The upper bound is the least of the proofs that `MinimaxRegret`
    lists. On a tiny class with a short horizon, dynamic programming gives the exact value. That
    takes at most 16 models and 8 policies, and reaches about 30 rounds on two models with two arms.

    Args:
        models: A class of N models whose family has a KL divergence, as bandits, finite outcomes,
            partial monitoring and MDPs do. So does any family with `observation_laws`.
        rounds: The horizon :math:`T`: a whole number from 1 to 1e12, or an array of them. At most
            24 are solved, and the others get what those imply.
        goal: `jd.goals.Regret()` or `jd.goals.PAC()`.
        policies: What algorithms may play on a class of MDPs: `"all"` Markov policies, or only the
            `"listed"` ones. The default is as in `dec`. With over 256 deterministic policies, the
            lower bound for all of them compares only two models, so it may be much weaker.
        device, memory: The device, as in `run`, and the memory budget, as in `dec`.

    Returns:
        A `MinimaxRegret`: a certified bracket with the shape of `rounds`, the witness of its lower
        end, and the names of the arguments that gave both ends.

    Raises:
        ValueError: If an argument is invalid, or the family has no KL divergence.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.minimax_regret(models, rounds=10)
        >>> print(found.lower.round(3), found.upper.round(3))
        0.744 0.744
    """
    resources = Resources.checked(device, memory)
    table, problem = GapTable.checked(models, goal, resources), None
    given = checks.integers("rounds", rounds, least=1, most=10**12)
    budget, covers = Budget.checked(policies, None), table.covers
    if ranges_over_all_policies(table.models, goal, "hellinger", False, policies):
        problem = Problem.checked(table.models, DecOptions(goal, "hellinger", False, resources))
        # A random Markov policy is a mixture of deterministic ones, and shows no more than they do.
        every = problem.models.planner().few_deterministic(_MAX_LISTED)
        listed = problem.models if every is None else problem.models.with_policies(every)
        table = GapTable.checked(listed.replace(policy_names=None), goal, resources)
        problem, covers = problem if every is None else None, ALL_POLICIES
    checks.memory("The witnesses", 32.0 * given.size * len(table.gaps), "Use fewer horizons.")
    horizons, positions = np.unique(given, return_inverse=True)
    solved = horizons
    if len(horizons) > _MAX_SOLVED:
        wanted = np.geomspace(horizons[0], horizons[-1], _MAX_SOLVED).round()
        solved = np.unique(horizons[np.searchsorted(horizons, wanted).clip(max=len(horizons) - 1)])

    blind = table.blind_game
    uppers, tree = upper_bounds(table, horizons), CountTree(table, horizons[-1])
    lowers = [] if table.is_pac else [_LowerBound(float(blind.lower), 1, "first round", blind.nu)]
    exact = uppers["dynamic programming"] = np.full(len(horizons), np.inf)
    for horizon in np.unique(np.minimum(solved, tree.most_rounds)) if tree.most_rounds else []:
        found = tree.solve(horizon)
        lowers.append(_LowerBound(found.lower, horizon, "dynamic programming", found.prior))
        # An algorithm can stop early or start again. A recommendation can ignore later rounds.
        repeats = np.ceil(horizons / horizon) * (1 + 4 * ULP)
        if table.is_pac:
            repeats = np.where(horizons >= horizon, 1, np.inf)
        np.minimum(exact, repeats * found.upper, out=exact)
    upper_table = np.array(list(uppers.values()))
    upper = upper_table.min(axis=0)
    if problem is None:
        search = ChangeOfMeasure(table)
        lowers += _changes_of_measure(search, solved, upper[np.isin(horizons, solved)], lowers)
    else:  # algorithms that keep to the list give upper bounds, but their lower bounds fail
        lowers = _bounds_for_all_policies(problem, table, solved, budget)

    lower_table = np.array([bound.at(horizons, table.is_pac) for bound in lowers])
    positions = positions.reshape(given.shape)
    _, solved_at, names, references = (
        np.array(column)[lower_table.argmax(axis=0)[positions]]
        for column in zip(*lowers, strict=True)
    )
    lower, upper = lower_table.max(axis=0)[positions], upper[positions]
    return MinimaxRegret(
        lower,
        upper,
        given[()],
        goal,
        names,
        np.array(list(uppers))[upper_table.argmin(axis=0)[positions]],
        references,
        solved_at,
        converged=lower >= (1 - _CONVERGED_SHARE) * upper - 1e-12 * given,
        covers=covers,
    )


def _bounds_for_all_policies(
    problem: Problem, table: GapTable, horizons: Int[np.ndarray, " horizons"], budget: Budget
) -> list[_LowerBound]:
    """Returns the first round's bound, and that of the hardest pair at each horizon."""
    size = len(table.gaps)
    with problem.resources.in_use():
        # A DEC is at most the regret of a round that knows nothing, and nears it as gamma falls.
        reference, allowance = point_masses(0, size), budget.share(2)
        first = generate(problem, _TINY_GAMMA, reference, DEFAULTS, budget, allowance).solution
        pairs = hard_pairs(problem, table, horizons)
    found = [_LowerBound(0 if table.is_pac else float(first.lower), 1, "first round", first.nu)]
    for rounds in horizons.tolist() if pairs else []:
        pair = max(pairs, key=lambda pair: pair.loss(rounds, table.is_pac))
        prior = np.bincount(pair.models, minlength=size) / 2
        found.append(_LowerBound(pair.loss(rounds, table.is_pac), rounds, "two models", prior))
    return found


def _changes_of_measure(
    search: ChangeOfMeasure,
    horizons: Int[np.ndarray, " horizons"],
    upper: Float[np.ndarray, " horizons"],
    known: list[_LowerBound],
) -> list[_LowerBound]:
    """Returns a bound at each horizon whose bracket is wide, and at shorter ones that may help.

    A finite class runs out of models that are hard to tell apart, so a shorter horizon may prove a
    larger total regret. Halving stops once even the minimax loss in every round would prove less.
    """
    table, found, witness = search.table, list[_LowerBound](), None
    for index in reversed(range(len(horizons))):
        rounds, shorter = int(horizons[index]), int(horizons[index - 1]) if index else 0
        while True:
            bounds = [bound.at(horizons[[index]], table.is_pac)[0] for bound in known + found]
            proved, scale = max(bounds, default=0), 1 if table.is_pac else rounds
            most = min(upper[index], scale * table.blind_game.upper)
            if bounds and proved >= (1 - _CONVERGED_SHARE) * most:
                break
            witness = search.at(rounds, witness, proved / scale)
            total = scale * witness.loss
            found.append(_LowerBound(total, rounds, "change of measure", witness.reference))
            rounds = rounds // (2 if rounds < 2**16 else 8)
            if table.is_pac or rounds <= shorter:
                break
    return found
