"""Random classes of structured MDPs, contextual bandits, Markov games and control problems."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.models.axes import counts, generator
from jaxdec.models.base import ModelClass
from jaxdec.models.control.constructors import nonlinear_control
from jaxdec.models.control.nonlinear import NonlinearControl
from jaxdec.models.games import markov_game
from jaxdec.models.mdps import structured
from jaxdec.models.mdps.tabular import TabularMDP


class _Draws:
    """Draws laws that are uniform on their simplices, and rewards that total at most one."""

    def __init__(
        self, size: int, states: int, actions: int, dimension: int, horizon: int, seed: int
    ) -> None:
        size, states, actions, dimension, self.horizon = counts(
            size=size, states=states, actions=actions, dimension=dimension, horizon=horizon
        )
        self.rng = generator(
            seed, float(size + dimension) * states * actions * (states + dimension)
        )
        self.start = np.eye(1, states)[0]

    def laws(self, *shape: int) -> Float[np.ndarray, " *shape"]:
        return self.rng.dirichlet(np.ones(shape[-1]), shape[:-1])

    def rewards(self, *shape: int) -> Float[np.ndarray, " *shape"]:
        return self.rng.uniform(size=shape) / self.horizon


def random_linear_mixture_mdp(
    size: int = 64,
    *,
    states: int = 4,
    actions: int = 2,
    dimension: int = 3,
    horizon: int = 3,
    seed: int = 0,
) -> TabularMDP:
    """Draws a class of stationary linear mixture MDPs that start in state 0.

    Each model is a random convex combination of the same `dimension` random MDPs, rewards included.

    Args:
        size, states, actions, horizon: The numbers of models, states, actions and steps.
        dimension: The number of MDPs that are mixed.
        seed: The seed of the random draws.

    Returns:
        A class as from `linear_mixture_mdp`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_linear_mixture_mdp(5, states=3).transitions.shape
        (5, 1, 3, 2, 3)
    """
    draws = _Draws(size, states, actions, dimension, horizon, seed)
    features = np.moveaxis(draws.laws(dimension, states, actions, states), 0, -1)
    paying, thetas = draws.rewards(states, actions, dimension), draws.laws(size, dimension)
    return structured.linear_mixture_mdp(
        thetas, features, draws.start, horizon=horizon, reward_features=paying
    )


def random_linear_mdp(
    size: int = 64,
    *,
    states: int = 4,
    actions: int = 2,
    dimension: int = 3,
    horizon: int = 3,
    seed: int = 0,
) -> TabularMDP:
    """Draws a class of stationary linear MDPs that start in state 0.

    Each model draws `dimension` distributions of the next state, and as many rewards. The features,
    which all models share, are random weights with which each state and action mixes them.

    Args:
        size, states, actions, horizon, seed: As in `random_linear_mixture_mdp`.
        dimension: The number of features.

    Returns:
        A class as from `linear_mdp`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_linear_mdp(5, states=3).transitions.shape
        (5, 1, 3, 2, 3)
    """
    draws = _Draws(size, states, actions, dimension, horizon, seed)
    features, thetas = draws.laws(states, actions, dimension), draws.rewards(size, dimension)
    mus = draws.laws(size, dimension, states).swapaxes(1, 2)
    return structured.linear_mdp(mus, features, draws.start, thetas, horizon=horizon)


def random_low_rank_mdp(
    size: int = 64,
    *,
    states: int = 4,
    actions: int = 2,
    dimension: int = 3,
    horizon: int = 3,
    seed: int = 0,
) -> TabularMDP:
    """Draws a class of stationary low-rank MDPs that start in state 0.

    The transitions are as in `random_linear_mdp`, but each model draws its features too. All models
    share the rewards.

    Args:
        size, states, actions, horizon, seed: As in `random_linear_mixture_mdp`.
        dimension: The number of features, which bounds the rank.

    Returns:
        A class as from `low_rank_mdp`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_low_rank_mdp(5, states=3).transitions.shape
        (5, 1, 3, 2, 3)
    """
    draws = _Draws(size, states, actions, dimension, horizon, seed)
    rewards, phis = draws.rewards(states, actions), draws.laws(size, states, actions, dimension)
    mus = draws.laws(size, dimension, states).swapaxes(1, 2)
    return structured.low_rank_mdp(mus, phis, draws.start, rewards, horizon=horizon)


def random_exponential_family_mdp(
    size: int = 64,
    *,
    states: int = 4,
    actions: int = 2,
    dimension: int = 3,
    horizon: int = 3,
    seed: int = 0,
) -> TabularMDP:
    """Draws a class of stationary exponential family MDPs that start in state 0.

    The statistics and each model's natural parameters are standard normal. All models share the
    rewards.

    Args:
        size, states, actions, horizon, seed: As in `random_linear_mixture_mdp`.
        dimension: The number of sufficient statistics.

    Returns:
        A class as from `exponential_family_mdp`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_exponential_family_mdp(5, states=3).transitions.shape
        (5, 1, 3, 2, 3)
    """
    draws = _Draws(size, states, actions, dimension, horizon, seed)
    rewards, statistics = draws.rewards(states, actions), draws.rng.normal(size=(states, dimension))
    phis = draws.rng.normal(size=(size, states, actions, dimension))
    return structured.exponential_family_mdp(
        phis, statistics, draws.start, rewards, horizon=horizon
    )


def random_contextual_bandit(
    size: int = 64, *, contexts: int = 3, actions: int = 2, seed: int = 0
) -> TabularMDP:
    """Draws a class of contextual bandits, with mean rewards uniform in [0.1, 0.9].

    Args:
        size, contexts, actions: The numbers of models, equally likely contexts, and actions.
        seed: The seed of the random draws.

    Returns:
        A class as from `contextual_bandit`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_contextual_bandit(5, contexts=4).initial[0].tolist()
        [0.25, 0.25, 0.25, 0.25]
    """
    shape = counts(size=size, contexts=contexts, actions=actions)
    means = generator(seed, np.prod(shape, dtype=float)).uniform(0.1, 0.9, shape)
    return structured.contextual_bandit(means, np.full(contexts, 1 / contexts))


def random_markov_game(
    size: int = 16,
    *,
    players: int = 2,
    states: int = 2,
    actions: int = 2,
    horizon: int = 2,
    zero_sum: bool = False,
    seed: int = 0,
) -> ModelClass:
    """Draws a class of stationary Markov games that start in state 0.

    Each distribution of the next state is uniform on the simplex. Each mean reward is uniform
    between 0 and 1 / `horizon`.

    Args:
        size, states, horizon: The numbers of models, states and steps.
        players: The number of players, at most 12.
        actions: The number of actions that each player has.
        zero_sum: Whether the rewards sum to a constant, 1 / `horizon`. It needs two players.
        seed: The seed of the random draws.

    Returns:
        A class as from `markov_game`, with its default policies.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_markov_game(3, zero_sum=True).shape
        (3, 5)
    """
    size, states, actions, horizon = counts(
        size=size, states=states, actions=actions, horizon=horizon
    )
    joint = (states, *[actions] * checks.integer("players", players, least=1, most=12))
    rng = generator(seed, math.prod(joint) * float(size * (states + players) + math.prod(joint)))
    rewards = rng.uniform(size=(size, players, *joint))
    if checks.flag("zero_sum", zero_sum):
        if players != 2:
            raise ValueError(f"zero_sum needs two players, but players is {players}.")
        rewards[:, 1] = 1 - rewards[:, 0]
    transitions = rng.dirichlet(np.ones(states), (size, *joint))
    return markov_game(transitions, np.eye(1, states)[0], rewards / horizon, horizon=horizon)


def random_nonlinear_control(
    size: int = 16,
    *,
    dimension: int = 2,
    policies: int = 4,
    horizon: int = 4,
    samples: int = 256,
    seed: int = 0,
) -> NonlinearControl:
    r"""Draws a class of control problems whose state is to be kept near zero.

    The state starts at all ones, and moves by

    .. math:: s_{h+1} = W \tanh(s_h) + a_h + w_h, \qquad w_h \sim N(0, 0.1 I).

    Each model's matrix W has normal entries of variance 1 / `dimension`. The reward is
    :math:`\exp(-\lVert s \rVert^2)`. Policy k plays :math:`-W s`, for the k-th matrix drawn.

    Args:
        size, policies, horizon: The numbers of models, policies and steps.
        dimension: The length of a state, and of an action.
        samples: How many episodes each estimate averages, as in `nonlinear_control`.
        seed: The seed of the random draws.

    Returns:
        A class as from `nonlinear_control`, whose values and divergences are estimates.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_nonlinear_control(3, samples=32).shape
        (3, 4)
    """
    size, dimension, policies = counts(size=size, dimension=dimension, policies=policies)
    rng = generator(seed, float(size + policies) * dimension**2)
    weights = rng.normal(size=(max(size, policies), dimension, dimension)) / np.sqrt(dimension)
    system = _saturating, _nearness, -weights[:policies], np.ones(dimension), 0.1, horizon
    return nonlinear_control(weights[:size], *system, samples=samples, seed=seed + 1)


def _saturating(
    weights: Float[Array, "dimensions dimensions"],
    state: Float[Array, " dimensions"],
    action: Float[Array, " dimensions"],
) -> Float[Array, " dimensions"]:
    return dot(weights, jnp.tanh(state)) + action


def _nearness(state: Float[Array, " dimensions"], action: Array) -> Float[Array, ""]:
    return jnp.exp(-(state**2).sum())
