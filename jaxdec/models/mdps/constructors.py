"""Building a class of tabular MDPs from a user's arrays."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.episodic import availability
from jaxdec.models.episodic.arguments import checked_policies, episodic_fields
from jaxdec.models.episodic.planning import MarkovPlanner
from jaxdec.models.mdps.tabular import OneStepMDP, TabularMDP

_MAX_DETERMINISTIC_POLICIES = 4096


def tabular_mdp(
    transitions: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None = None,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    extra_policies: ArrayLike | None = None,
    reward_range: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of episodic MDPs from their transition and reward tables.

    The class has N models, each with H steps, S states and A actions, and a list of K Markov
    policies. Regrets are relative to that list, and so is a DEC without `policies="all"`. A
    policy's value is its expected total reward, with no discount:

    .. math:: f^M(\pi) = \mathbb{E}^{M, \pi} \sum_{h=1}^{H} R^M_h(s_h, a_h).

    An episode shows its states and actions, and a Bernoulli reward at each step. Values and
    divergences are exact. An array that is the same at every step is called stationary, and may
    leave out its axis of steps.

    Warning:
        Other tools order the axes differently. Here the state comes before the action.
        pymdptoolbox's transitions `P` are [A, S, S], so pass `P.transpose(1, 0, 2)[None]`. When S
        equals A the two shapes are the same, and the wrong order builds a different MDP without any
        error. Its rewards [S, A] need no change. If its rewards `R` are [A, S, S], pass their
        means, `(P * R).sum(axis=2).T`. Its discount has no counterpart here.

    Args:
        transitions: The probability of each next state, [N, H - 1, S, A, S], or [N, S, A, S] if
            stationary. No move follows the last action, so with one step the first shape is
            empty, and the class then takes memory in proportion to S.
        initial: The distribution of the first state, [N, S], or [S] for all models.
        rewards: Mean rewards, [N, H, S, A], or [N, S, A] if stationary, or [S, A] for all models.
            With three axes, the first always counts models, and not steps. Unless `rescale` is set,
            they must not be negative, and must total at most 1 along any trajectory. None is for
            goals that need no rewards.
        policies: The list of policies, as action probabilities [K, H, S, A] or [K, S, A]. `"all"`
            lists every deterministic policy, if there are at most 4,096. The default is each
            model's optimal policy, without duplicates, or the uniform policy if there are no
            rewards. Reward-free learning adds its own optimal policies to the default list.
        horizon: The number of steps, H. It is needed only when every array is stationary.
        rescale: Whether to shift and scale the rewards, so that the least that can be collected is
            0 and the greatest total is 1. Values, regrets, gamma and DECs are then on that scale.
            The class's `unscale` turns values back into your units.
        available: Which actions can be taken, as True or False, [H, S, A] or [S, A], for all
            models. Every state needs one at every step. No policy may take any other, whose
            transitions and rewards are ignored and may be NaN. Use this in place of a large
            penalty, which would stretch the reward scale. A mask that changes with the step makes
            stationary tables H times as large.
        extra_policies: Policies to add to the list, shaped as `policies`. A policy that is optimal
            in no model can still be the best way to explore, so a longer list can lower a DEC.
        reward_range: The least and greatest reward that one step can really pay. It needs
            `rescale`, and widens the scale, so that an `Agent` can be told noisy rewards.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        The class. Its `policies` are [K, H, S, A], its `values` are [N, K], and its `occupancies`
        are [N, K, H, S, A].

    Raises:
        ValueError: If the shapes disagree, if probabilities do not sum to one, or if the rewards
            need `rescale`.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> stay, switch = np.eye(2), np.array([[0.2, 0.8], [0.8, 0.2]])
        >>> by_action = np.array([stay, switch])  # [A, S, S], as in pymdptoolbox
        >>> rewards = [[0, 0], [1, 1]]  # state 1 pays 1
        >>> models = jd.models.tabular_mdp(
        ...     by_action.transpose(1, 0, 2)[None], [1, 0], rewards, horizon=3, rescale=True
        ... )
        >>> models.unscale(models.values).round(2).tolist()
        [[1.76]]
    """
    shape = np.shape(transitions) if has_no_moves(transitions) else ()
    one_step = len(shape) == 5 and shape.count(0) == 1 and horizon in (None, 1)
    if shape and not one_step:
        transitions, horizon = np.ones((shape[0], *shape[2:])) / shape[-1], horizon or 1
    transitions = np.empty(shape) if one_step else checks.numbers("transitions", transitions)
    if transitions.ndim not in (4, 5) or transitions.shape[-1] != transitions.shape[-3]:
        raise ValueError(
            "transitions must have shape [models, steps - 1, states, actions, states], without "
            f"the steps if it is stationary, but has shape {transitions.shape}."
        )
    size, (states, actions) = len(transitions), transitions.shape[-3:-1]
    mask = availability.checked_mask(available, (states, actions))
    if not one_step:
        transitions = availability.checked_transitions("transitions", transitions, mask)
    initial = checks.distributions("initial", checks.array("initial", initial))
    if initial.shape not in ((states,), (size, states)):
        raise ValueError(f"initial has shape {initial.shape}, but must be {(size, states)}.")
    initial = np.broadcast_to(initial, (size, states))

    given = {"policies": policies, "extra_policies": extra_policies}
    if isinstance(policies, str):
        checks.choice("policies", given.pop("policies"), ("all",))
    tables = {name: checks.array(name, table) for name, table in given.items() if table is not None}
    if rewards is not None:
        rewards = availability.blanked_rewards("rewards", rewards, mask)
        tables = {"rewards": rewards} | tables
    horizon = _horizon(horizon, transitions, tables, availability.mask_steps(available))
    if not one_step:
        transitions = transitions.reshape(size, -1, states, actions, states)
        transitions = availability.filled_transitions(transitions, mask)
    planner = MarkovPlanner(transitions, initial, horizon, mask)
    read = partial(_policy_tables, planner)
    fields = episodic_fields(
        planner, size, rewards, policies, extra_policies, read, rescale, reward_range
    )
    family = OneStepMDP if one_step else partial(TabularMDP, transitions)
    return family(initial, **fields).named(model_names, policy_names)


def _policy_tables(
    planner: MarkovPlanner, name: str, policies: object
) -> Float[np.ndarray, "policies steps states actions"]:
    """Returns validated policies, from an array or from the word "all"."""
    if not isinstance(policies, str) or name != "policies":
        return checked_policies(
            name, checks.array(name, policies), planner.layout, planner.available
        )
    if (every := planner.few_deterministic(_MAX_DETERMINISTIC_POLICIES)) is None:
        raise ValueError(
            f"policies is 'all', but there are over {_MAX_DETERMINISTIC_POLICIES:,} "
            "deterministic policies. Leave policies out, or list your own."
        )
    return every


def has_no_moves(transitions: object) -> bool:
    """Returns whether this array, or list of each model's array, has an empty axis of steps."""
    if isinstance(transitions, list | tuple):
        return {getattr(table, "shape", ())[:1] for table in transitions} == {(0,)}
    return getattr(transitions, "shape", ())[1:2] == (0,)


def _horizon(
    horizon: object,
    transitions: Float[np.ndarray, "models *steps states actions states"],
    tables: dict[str, Float[np.ndarray, " *shape"]],
    mask_steps: int | None,
) -> int:
    """Returns the number of steps, on which all the arguments that have steps must agree."""
    steps = {"horizon": checks.integer("horizon", horizon, least=1)} if horizon is not None else {}
    if transitions.ndim == 5:
        steps["transitions"] = transitions.shape[1] + 1
    steps |= {name: table.shape[1] for name, table in tables.items() if table.ndim == 4}
    if mask_steps is not None:
        steps["available"] = mask_steps
    if not steps:
        raise ValueError("horizon is missing, and every array is stationary. Pass horizon=H.")
    if len(set(steps.values())) > 1:
        listed = ", ".join(f"{name} {count}" for name, count in steps.items())
        raise ValueError(
            f"The arguments disagree on the number of steps: {listed}. H steps have H - 1 "
            "transitions."
        )
    found = steps.popitem()[1]
    states, actions = transitions.shape[-3:-1]
    entries = float(len(transitions)) * found * states * actions
    checks.memory(f"Planning for a horizon of {found:,}", 16 * entries, "Lower horizon.")
    return found
