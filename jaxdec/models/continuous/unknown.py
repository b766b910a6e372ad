"""Every tabular MDP of a size, with unknown moves and unknown rewards."""

import math
from dataclasses import field
from typing import ClassVar, NoReturn

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import checked_class, required_form
from jaxdec.models.continuous.base import NO_PRIOR, ContinuousClass, MDPSpace
from jaxdec.models.episodic.reward_scale import require_unit_totals
from jaxdec.models.mdps.tabular import TabularMDP


class UnknownMDP(ContinuousClass[None]):
    """The MDPs whose mean rewards are not negative, and total at most 1 on each trajectory."""

    initial: Float[Tensor, " states"]
    actions: int = field(metadata=STATIC)
    horizon: int = field(metadata=STATIC)
    stationary: bool = field(metadata=STATIC)

    fixed_policies: ClassVar[bool] = False
    has_prior: ClassVar[bool] = False

    @property
    def layout(self) -> tuple[int, int, int]:
        return self.horizon, len(self.initial), self.actions

    def _has_no_prior(self, *given: object, **named: object) -> NoReturn:
        raise ValueError(NO_PRIOR)

    prior = updated = drawn = drawn_from_prior = mean_model = joined = summary = _has_no_prior

    def template(self) -> TabularMDP:
        """Returns the class's centre: all moves are equally likely, and every episode pays 1/2."""
        horizon, states, actions = self.layout
        return TabularMDP(
            np.full((1, 1, states, actions, states), 1 / states),
            np.asarray(self.initial)[None],
            np.full((1, 1, states, actions), 0.5 / horizon),
            np.full((1, *self.layout), 1 / actions),
        )

    def mdp_space(self) -> MDPSpace:
        centre = self.template()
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
) -> ContinuousClass:
    """Builds the class of every tabular MDP of a size, with unknown moves and unknown rewards.

    As in Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation Coefficients", its
    mean rewards are not negative, and total at most 1 on every trajectory that can occur. `jd.dec`
    brackets its DEC over all policies, at a `reference` that is a `tabular_mdp` of one model, and
    `jd.worst_case_dec` brackets the largest. Neither lists models or policies.

    Args:
        states, actions, horizon: The numbers of states, of actions, and of steps in an episode.
        initial: [states]. The law of the first state, which is known. The default is state 0.
        stationary: Whether the moves and the rewards are the same at every step. That class gets
            the same upper bounds, and only zero for a lower bound.

    Returns:
        A continuous class. It has no prior, so no learner plays it.

    Example:
        With one state and one step, it is the class of all Bernoulli bandits.

        >>> import jaxdec as jd
        >>> arms = jd.models.contextual_bandit([[[0.5, 0.5]]], contexts=[1])
        >>> found = jd.dec(jd.models.unknown_mdp(1, 2, 1), gamma=10, reference=arms, rtol=0.01)
        >>> print(found.lower.round(3), found.upper.round(3))
        0.025 0.025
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
    return UnknownMDP(law, actions, horizon, checks.flag("stationary", stationary))
