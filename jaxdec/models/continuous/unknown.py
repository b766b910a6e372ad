"""Every tabular MDP of a size, with unknown moves and unknown rewards."""

import math
from dataclasses import field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Key
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import checked_class, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass, MDPSpace
from jaxdec.models.continuous.distributions import log_gamma_draws
from jaxdec.models.continuous.episodes import Episodes
from jaxdec.models.continuous.rows import Policy, Rows
from jaxdec.models.episodic.reward_scale import require_unit_totals
from jaxdec.models.mdps import recursions
from jaxdec.models.mdps.own_units import NormalMDP
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.misfit.conjugate import StationarityTest
from jaxdec.models.records import Feedback


class UnknownMDP(ContinuousClass[Episodes]):
    """A prior over MDPs to learn with, and the paper's class of MDPs to measure.

    That class has mean rewards that are not negative, and total at most 1 on each trajectory. The
    posterior's models have their rewards in its own unit, and the prior's in the user's.
    """

    initial: Float[Tensor, " states"]
    actions: int = field(metadata=STATIC)
    horizon: int = field(metadata=STATIC)
    stationary: bool = field(metadata=STATIC)
    fit: bool = field(metadata=STATIC)
    reward_unit: float | Float[Tensor, ""] | None

    fixed_policies: ClassVar[bool] = False
    holds_its_draws: ClassVar[bool] = False

    @property
    def layout(self) -> tuple[int, int, int]:
        return self.horizon, len(self.initial), self.actions

    def prior(self, key: Key[Array, ""]) -> Episodes:
        return Episodes.none(1 if self.stationary else self.horizon, *self.layout[1:])

    def updated(
        self,
        posterior: Episodes,
        policy: Int[Array, ""],
        feedback: Feedback,
        key: Key[Array, ""],
        power: float = 1,
    ) -> Episodes:
        assert power == 1  # only learners for bandits temper a posterior
        return posterior.after(feedback)

    def rows(self, posterior: Episodes, key: Key[Array, ""] | None) -> Rows:
        return posterior.rows(self.horizon, self.fit, self.reward_unit, key)

    def greedy_policy(self, posterior: Episodes, key: Key[Array, ""]) -> Policy:
        rows = self.rows(posterior, None)
        return rows.best_policy(rows.means, key)

    def drawn(self, posterior: Episodes, key: Key[Array, ""], count: int) -> ModelClass:
        searching, drawing = jax.random.split(key)
        tables = self._drawn_tables(self.rows(posterior, searching), drawing, count)
        return self._planned(posterior, *tables)

    def drawn_from_prior(self, keys: Key[Array, " count"]) -> ModelClass:
        nothing = self.prior(keys[0])
        rows = nothing.rows(self.horizon, False, 1.0, None)
        tables = jax.lax.map(lambda key: self._drawn_tables(rows, key, 1), keys)
        transitions, means, sigma = (table[:, 0] for table in tables)
        unit = 1 if self.reward_unit is None else self.reward_unit
        return self._planned(nothing, transitions, unit * means, unit * sigma)

    def mean_model(self, posterior: Episodes) -> ModelClass:
        rows = self.rows(posterior, None)
        tables = rows.mean_transitions()[: self._moving_steps], rows.means
        sigma = jnp.sqrt(rows.variances * rows.weights)
        return self._planned(posterior, *(table[None] for table in (*tables, sigma)))

    def joined(self, draws: ModelClass, model: ModelClass) -> ModelClass:
        assert isinstance(draws, NormalMDP) and isinstance(model, NormalMDP)
        names = "transitions", "initial", "rewards", "sigma", "policies"
        both = {name: [getattr(draws, name), getattr(model, name)] for name in names}
        return draws.replace(**{name: jnp.concatenate(pair) for name, pair in both.items()})

    def summary(self, posterior: Episodes) -> dict[str, Array]:
        learned = posterior.learned_scale()[1]
        return {
            "moves": posterior.moves,
            "visits": posterior.visits,
            "average_rewards": posterior.averages,
            "reward_unit": learned if self.reward_unit is None else jnp.asarray(self.reward_unit),
        }

    def template(self) -> NormalMDP:
        centre = self._centre()
        return NormalMDP(**vars(centre), sigma=np.ones_like(centre.rewards))

    def misfit_test(self) -> StationarityTest | None:
        """Unless its steps share their moves, the prior holds every MDP's."""
        return StationarityTest.of(self._centre()) if self.stationary and self.horizon > 1 else None

    def mdp_space(self) -> MDPSpace:
        centre = self._centre()
        return MDPSpace(centre, centre, is_whole=not self.stationary or self.horizon == 1)

    def split_references(self, name: str, given: object) -> tuple[tuple[int, ...], list[object]]:
        """A batch is an array of classes, such as a worst case's references."""
        if isinstance(given, np.ndarray) and given.dtype == object:
            return given.shape, list(given.flat)
        return (), [given]

    def model_at(self, name: str, parameters: object) -> TabularMDP:
        example = (
            "one MDP, such as jd.models.tabular_mdp(transitions[None], initial, rewards[None])"
        )
        required_form(name, parameters, TabularMDP, example)
        given = checked_class(name, parameters)
        model = required_form(name, given, TabularMDP, example)
        if fault := self._fault(model) or (
            not given.facts().has_standard_divergences and "redefines its values or divergences"
        ):
            raise ValueError(f"{name} must be one MDP of the class, but it {fault}.")
        transitions = checks.array(f"{name}.transitions", model.transitions)
        rewards = checks.array(f"{name}.rewards", model.rewards)
        transitions = checks.distributions(f"{name}.transitions", transitions)
        model = TabularMDP(transitions, np.asarray(self.initial)[None], rewards, model.policies)
        # Like its chances, the rewards of a class in float32 may total a little over 1.
        total = model.planner().largest_totals(rewards).max()
        rewards = rewards / total if 1 < total <= 1 + checks.SUM_TOLERANCE else rewards
        require_unit_totals(f"{name}.rewards", rewards, model.planner())
        return model.replace(rewards=rewards)

    @property
    def _moving_steps(self) -> int:
        """No move follows the last step."""
        return max(self.horizon - 1, 1)

    def _drawn_tables(self, rows: Rows, key: Key[Array, ""], count: int) -> tuple[Array, ...]:
        """Returns so many models' transitions, mean rewards and deviations of the rewards."""
        moving, spreading, paying = jax.random.split(key, 3)
        counts = (rows.moves + rows.pseudo_counts)[: self._moving_steps]
        transitions = jax.nn.softmax(log_gamma_draws(moving, counts, count, below_one=True))
        weights = rows.weights
        precisions = log_gamma_draws(spreading, (weights + 3) / 2, count, below_one=False)
        sigma = jnp.sqrt(rows.variances * weights * (weights + 1) / (2 * jnp.exp(precisions)))
        errors = jax.random.normal(paying, sigma.shape) * sigma / jnp.sqrt(weights)
        return transitions, rows.means + rows.inflations * errors, sigma

    def _planned(
        self, posterior: Episodes, transitions: Array, means: Array, sigma: Array
    ) -> NormalMDP:
        """Returns these models, with each one's optimal policy as the list of policies."""
        starts = posterior.starts + as_float(self.initial)
        initial = jnp.tile(starts / starts.sum(), (len(means), 1))
        policies = recursions.optimal_policies(transitions, means, self.horizon)
        return NormalMDP(transitions, initial, means, policies, sigma=sigma)

    def _centre(self) -> TabularMDP:
        """Returns the MDP in which all moves are equally likely, and every episode pays 1/2."""
        horizon, states, actions = self.layout
        return TabularMDP(
            np.full((1, 1, states, actions, states), 1 / states),
            np.asarray(self.initial)[None],
            np.full((1, 1, states, actions), 0.5 / horizon),
            np.full((1, *self.layout), 1 / actions),
        )

    def _fault(self, model: TabularMDP) -> str | None:
        if len(model) != 1:
            return f"holds {len(model):,} models. Pick one with its take(np.array([number]))"
        if model.layout != self.layout:
            return f"has {model.layout} steps, states and actions, and the class has {self.layout}"
        if model.rewards is None:
            return "has no rewards. Build it with rewards"
        if model.available is not None and not np.all(model.available):
            return "lacks some actions, and the class has them all. Build it without available"
        if not np.allclose(model.initial, self.initial, rtol=checks.SUM_TOLERANCE, atol=0):
            return "starts in another way. Give unknown_mdp the same initial"
        tables = np.asarray(model.transitions), np.asarray(model.rewards)
        if self.stationary and any((table != table[:, :1]).any() for table in tables):
            return "changes with the step, and the class is stationary. Pass stationary=False"
        return None


def unknown_mdp(
    states: int,
    actions: int,
    horizon: int,
    *,
    initial: ArrayLike | None = None,
    stationary: bool = False,
    fit: bool = True,
    reward_unit: float | None = None,
) -> ContinuousClass:
    """Builds the class of every tabular MDP of a size, with unknown moves and unknown rewards.

    To learn with, it is a prior. Each state and action, at each step unless `stationary`, has a
    Dirichlet law for its next state and a normal-inverse-gamma law for its reward. Rewards may be
    in any units, and regrets come in the same. `TabularE2D`, `UCBVI`, `ThompsonSampling` and
    `Greedy` each plan once for an episode. The truth is one MDP, such as `deep_sea_task`, or None
    for a draw from the fixed prior.

    To measure, it is the class of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients", and the prior plays no part. Mean rewards are then not
    negative, and total at most 1 on every trajectory that can occur. `jd.dec` brackets its DEC over
    all policies, at a `reference` that is a `tabular_mdp` of one model, and `jd.worst_case_dec`
    brackets the largest.

    Args:
        states, actions, horizon: The numbers of states, of actions, and of steps in an episode.
        initial: [states]. The law of the first state. The default is state 0. Learners cope with a
            truth that starts elsewhere.
        stationary: Whether the moves and the rewards are the same at every step. If they are, say
            so, and learning is far quicker. That class's DEC gets the same upper bounds, and only
            zero for a lower bound.
        fit: Whether the prior's strength and the rewards' noise follow the data. If not, a row's
            Dirichlet counts total 1, and its noise is of the order of the unit.
        reward_unit: The size of the largest mean reward of one step, if you know it. By default it
            is learned, so that scaling all rewards changes no decision. That costs some episodes,
            spent in looking for larger rewards than those seen.

    Returns:
        A continuous class.

    Example:
        With one state and one step, it is the class of all Bernoulli bandits.

        >>> import jaxdec as jd
        >>> arms = jd.models.contextual_bandit([[[0.5, 0.5]]], contexts=[1])
        >>> found = jd.dec(jd.models.unknown_mdp(1, 2, 1), gamma=10, reference=arms, rtol=0.01)
        >>> print(found.lower.round(3), found.upper.round(3))
        0.025 0.025

        As a prior, it learns a lock of 256 codes in a few dozen episodes.

        >>> prior, lock = jd.models.unknown_mdp(2, 4, 4), jd.models.combination_lock_task(4)
        >>> runs = jd.run(jd.learners.TabularE2D(), prior, lock, rounds=100, seeds=4)
        >>> bool(runs.regret.max() < 30)
        True
    """
    states = checks.integer("states", states, least=1)
    actions = checks.integer("actions", actions, least=1)
    horizon = checks.integer("horizon", horizon, least=1)
    size = 8.0 * math.prod((horizon, states, actions, states))
    checks.memory("One MDP of this size", size, "Use fewer states or steps.")
    law = np.eye(1, states)[0] if initial is None else checks.array("initial", initial, "states")
    if len(law) != states:
        raise ValueError(
            f"initial has {len(law)} entries, but must have one for each of {states} states."
        )
    law = checks.distributions("initial", law)
    if reward_unit is not None:
        reward_unit = checks.number("reward_unit", reward_unit, least=1e-100, most=1e100)
    flags = checks.flag("stationary", stationary), checks.flag("fit", fit)
    return UnknownMDP(law, actions, horizon, *flags, reward_unit)
