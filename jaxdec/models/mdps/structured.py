"""MDP classes from their natural parameters, each expanded once into tables."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import Axes, compact
from jaxdec.models.episodic import availability
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.tabular import TabularMDP

# An inner product below this share of its terms is what rounding left when they cancelled.
_ROUNDING = 1e-13


def linear_mixture_mdp(
    thetas: ArrayLike,
    features: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None = None,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    reward_features: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of MDPs whose transitions are linear in known features of each move.

    Model n moves from state s to state s' under action a with the probability

    .. math:: P_h(s' \mid s, a) = \langle \theta_{n,h}, \phi_h(s' \mid s, a) \rangle.

    This is Example 31 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". An array that is the same at every step may leave out its axis of steps.

    Args:
        thetas: Each model's parameters, [N, H, d] or [N, d]. The last step's set only its reward.
        features: The features of each move, [H - 1, S, A, S, d] or [S, A, S, d].
        initial, rewards, policies, horizon, rescale, available: As in `tabular_mdp`.
        reward_features: Features [H, S, A, d] or [S, A, d], in place of `rewards`. The mean rewards
            are then their inner products with `thetas` (eq. 71).
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        A class as from `tabular_mdp`. Its tables hold N H S² A numbers, or N S² A if stationary.

    Raises:
        ValueError: If the shapes disagree, or if the products are not distributions.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> stay, switch = np.eye(2)[:, None], np.eye(2)[::-1, None]  # two states, one action
        >>> features = np.stack([stay, switch], axis=-1)
        >>> models = jd.models.linear_mixture_mdp([[0.9, 0.1]], features, [1, 0], horizon=2)
        >>> models.transitions[0, 0, :, 0].tolist()
        [[0.9, 0.1], [0.1, 0.9]]
    """
    axes = Axes(horizon)
    thetas = axes.array("thetas", thetas, "models, [steps], dimensions")
    features = axes.array("features", features, "[moves], states, actions, states, dimensions")
    if reward_features is not None:
        if rewards is not None:
            raise ValueError("rewards and reward_features are both given. Leave one out.")
        layout = "[steps], states, actions, dimensions"
        known = axes.array("reward_features", reward_features, layout)
        rewards = _product("nhd,hsad->nhsa", thetas, known)
    transitions = _laws(
        "thetas . features", _product("nhd,hsatd->nhsat", _moving(thetas), features), available
    )
    models = tabular_mdp(
        transitions, initial, rewards, policies, axes.horizon, rescale, available=available
    )
    return models.named(model_names, policy_names)


def linear_mdp(
    mus: ArrayLike,
    features: ArrayLike,
    initial: ArrayLike,
    thetas: ArrayLike | None = None,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of MDPs that are linear in known features of the state and action.

    Model n has the transitions and mean rewards

    .. math::

        P_h(s' \mid s, a) = \langle \mu_{n,h}(s'), \phi_h(s, a) \rangle, \qquad
        R_h(s, a) = \langle \theta_{n,h}, \phi_h(s, a) \rangle.

    This is Example 36 and eq. 72 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". An array that is the same at every step may leave out its
    axis of steps.

    Args:
        mus: Each model's vector for each next state, [N, H - 1, S, d] or [N, S, d].
        features: The features that all models share, [H, S, A, d] or [S, A, d].
        thetas: Each model's reward parameters, [N, H, d] or [N, d], or None for no rewards.
        initial, policies, horizon, rescale, available: As in `tabular_mdp`.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        A class as from `tabular_mdp`. Its tables hold N H S² A numbers, or N S² A if stationary.

    Raises:
        ValueError: If the shapes disagree, or if the products are not distributions.

    Example:
        >>> import jaxdec as jd
        >>> features = [[[1, 0]], [[0.5, 0.5]]]  # two states, one action
        >>> mus = [[[0.75, 0.25], [0.25, 0.75]]]
        >>> models = jd.models.linear_mdp(mus, features, [1, 0], horizon=2)
        >>> models.transitions[0, 0, :, 0].tolist()
        [[0.75, 0.25], [0.5, 0.5]]
    """
    axes, rewards = Axes(horizon), None
    mus = axes.array("mus", mus, "models, [moves], states, dimensions")
    features = axes.array("features", features, "[steps], states, actions, dimensions")
    if thetas is not None:
        thetas = axes.array("thetas", thetas, "models, [steps], dimensions")
        rewards = _product("nhd,hsad->nhsa", thetas, features)
    moving = _moving(features[None])[0]
    transitions = _laws("mus . features", _product("nhtd,hsad->nhsat", mus, moving), available)
    models = tabular_mdp(
        transitions, initial, rewards, policies, axes.horizon, rescale, available=available
    )
    return models.named(model_names, policy_names)


def low_rank_mdp(
    mus: ArrayLike,
    phis: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None = None,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of MDPs whose transitions have low rank, with unknown features.

    Model n moves from state s to state s' under action a with the probability

    .. math:: P_h(s' \mid s, a) = \langle \mu_{n,h}(s'), \phi_{n,h}(s, a) \rangle.

    This is Example 32 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". Unlike in `linear_mdp`, each model has its own features. An array that is the
    same at every step may leave out its axis of steps.

    Args:
        mus: Each model's vector for each next state, [N, H - 1, S, d] or [N, S, d].
        phis: Each model's features, [N, H - 1, S, A, d] or [N, S, A, d].
        initial, rewards, policies, horizon, rescale, available: As in `tabular_mdp`.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        A class as from `tabular_mdp`. Its tables hold N H S² A numbers, or N S² A if stationary.

    Raises:
        ValueError: If the shapes disagree, or if the products are not distributions.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> mus, phis = [[[0.75], [0.25]]], np.ones((1, 2, 1, 1))  # rank one
        >>> models = jd.models.low_rank_mdp(mus, phis, [1, 0], horizon=2)
        >>> models.transitions[0, 0, :, 0].tolist()
        [[0.75, 0.25], [0.75, 0.25]]
    """
    axes = Axes(horizon)
    mus = axes.array("mus", mus, "models, [moves], states, dimensions")
    phis = axes.array("phis", phis, "models, [moves], states, actions, dimensions")
    transitions = _laws("mus . phis", _product("nhtd,nhsad->nhsat", mus, phis), available)
    models = tabular_mdp(
        transitions, initial, rewards, policies, axes.horizon, rescale, available=available
    )
    return models.named(model_names, policy_names)


def exponential_family_mdp(
    phis: ArrayLike,
    statistics: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None = None,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    base: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of MDPs whose next state is drawn from an exponential family.

    With base weights b and statistics t, model n moves with the probabilities

    .. math::

        P_h(s' \mid s, a) \propto b(s' \mid s, a) \exp \langle \phi_{n,h}(s, a), t(s') \rangle.

    This is Example F.17 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". An array that is the same at every step may leave out its axis of steps.

    Args:
        phis: Each model's natural parameters, [N, H - 1, S, A, d] or [N, S, A, d].
        statistics: The sufficient statistics of each next state, [S, d].
        initial, rewards, policies, horizon, rescale, available: As in `tabular_mdp`.
        base: Non-negative base weights, [S, A, S]. The default is all ones.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        A class as from `tabular_mdp`. Its tables hold N H S² A numbers, or N S² A if stationary.

    Raises:
        ValueError: If the shapes disagree, or if `base` allows no move from a state and action.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> phis = np.log([3, 1]).reshape(1, 2, 1, 1)  # the log-odds of moving to state 1
        >>> models = jd.models.exponential_family_mdp(phis, [[0], [1]], [1, 0], horizon=2)
        >>> models.transitions[0, 0, :, 0].round(2).tolist()
        [[0.25, 0.75], [0.5, 0.5]]
    """
    from scipy.special import softmax

    axes = Axes(horizon)
    phis = axes.array("phis", phis, "models, [moves], states, actions, dimensions")
    statistics = axes.array("statistics", statistics, "states, dimensions")
    logits = _product("nhsad,td->nhsat", phis, statistics)
    if base is not None:
        base = checks.non_negative("base", axes.array("base", base, "states, actions, states"))
        checks.entries("base", base.sum(-1), base.any(-1), "must give some next state a weight")
        logits += np.log(base, out=np.full(base.shape, -np.inf), where=base > 0)
    transitions = _laws("exp(phis . statistics)", softmax(logits, axis=-1), available)
    models = tabular_mdp(
        transitions, initial, rewards, policies, axes.horizon, rescale, available=available
    )
    return models.named(model_names, policy_names)


def contextual_bandit(
    means: ArrayLike,
    contexts: ArrayLike,
    policies: ArrayLike | str | None = None,
    *,
    available: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of contextual bandits, with finitely many contexts and Bernoulli rewards.

    Each model is an MDP of one step, whose state is the context x. A policy's value is

    .. math:: f^M(\pi) = \sum_{x, a} P^M(x) \, \pi(a \mid x) \, R^M(x, a).

    Args:
        means: The mean rewards, [N, C, A], in [0, 1], for N models, C contexts and A actions.
        contexts: The probability of each context, [N, C], or [C] for all models.
        policies: The list of policies, as action probabilities [K, C, A], or `"all"` for every
            deterministic one. The default is each model's optimal policy, without duplicates.
        available: Which actions can be taken in each context, as True or False, [C, A].
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        A class as from `tabular_mdp`, with a horizon of one. Its memory is linear in C.

    Example:
        >>> import jaxdec as jd
        >>> means = [[[0.7, 0.3], [0.2, 0.5]]]  # one model, two contexts, two actions
        >>> models = jd.models.contextual_bandit(means, contexts=[0.5, 0.5])
        >>> models.policies[0, 0].argmax(axis=1).tolist()  # the best action in each context
        [0, 1]
    """
    axes = Axes()
    table = checks.numbers("means", means)
    shape = axes.numbers("means", table, "models, contexts, actions").shape
    mask = availability.checked_mask(available, shape[1:])
    means = checks.unit_interval("means", availability.blanked_rewards("means", table, mask))
    laws = axes.distributions("contexts", contexts, "[models], contexts")
    size, count, actions = means.shape
    checks.memory("The class's tables", 128.0 * means.size, "Use fewer models or contexts.")
    initial = np.broadcast_to(laws, (size, count))
    no_moves = np.empty((size, 0, count, actions, count))
    models = tabular_mdp(no_moves, initial, means, policies, 1, available=available)
    return models.named(model_names, policy_names)


def _moving(
    table: Float[np.ndarray, " models #steps *rest"],
) -> Float[np.ndarray, " models #moves *rest"]:
    """Returns `table` without its last step, which no move follows, unless it is stationary."""
    return table[:, : max(table.shape[1] - 1, 1)]


def _product(
    formula: str, first: Float[np.ndarray, " *first"], second: Float[np.ndarray, " *second"]
) -> Float[np.ndarray, " models *rest"]:
    """Returns an `einsum` of shape [N, steps, ...], without the steps if it is stationary."""
    inputs, output = formula.split("->")
    lengths = list(zip(inputs.replace(",", ""), first.shape + second.shape, strict=True))
    entries = np.prod(
        [max(n for name, n in lengths if name == axis) for axis in output], dtype=float
    )
    checks.memory("The class's tables", 32 * entries, "Use fewer models, states or steps.")
    table = np.einsum(formula, first, second)
    table[np.abs(table) < _ROUNDING * min(1, np.abs(first).max() * np.abs(second).max())] = 0
    return compact(table)


def _laws(
    formula: str,
    transitions: Float[np.ndarray, "models *moves states actions states"],
    available: ArrayLike | None,
) -> Float[np.ndarray, "models *moves states actions states"]:
    """Returns validated transitions. An error names them by the `formula` that gave them."""
    mask = availability.checked_mask(available, transitions.shape[-3:-1])
    return availability.checked_transitions(f"({formula})", transitions, mask)
