"""Named and random classes under partial observation."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import counts, generator
from jaxdec.models.pomdps.constructors import pomdp, psr
from jaxdec.models.pomdps.process import Process


def tiger(decisions: int = 3, *, accuracies: ArrayLike = (0.55, 0.65, 0.75, 0.85, 0.95)) -> Process:
    """Builds the Tiger problem, with a model for each accuracy of hearing.

    A tiger is behind one of two doors. The actions are to listen, for -1, or to open the left or
    the right door, for 10 if it hides the treasure and -100 if it hides the tiger. Opening a door
    hides the tiger anew. The observations are a noise on the left, a noise on the right, the
    treasure and the tiger.

    Rewards in `pomdp` depend on observations, and not on hidden states. So a door pays when its
    result is observed, and an episode has one more step after its last decision.

    Args:
        decisions: The number of decisions, from 1 to 4.
        accuracies: Each model's probability of hearing the tiger on its true side, [N].

    Returns:
        A class as from `pomdp`, with rescaled rewards.

    Example:
        >>> import jaxdec as jd
        >>> tigers = jd.models.tiger(3, accuracies=[0.6, 0.85])
        >>> tigers.unscale(tigers.values).max(axis=1).round(2).tolist()
        [-3.0, 2.72]
    """
    horizon = checks.integer("decisions", decisions, least=1, most=4) + 1
    right = checks.unit_interval("accuracies", checks.array("accuracies", accuracies, "models"))
    # A state is what just happened (listening, treasure or tiger), and the tiger's side.
    transitions = np.zeros((3, 2, 3, 3, 2))
    for side in (0, 1):
        transitions[:, side, 0, 0, side] = 1
        transitions[:, side, 1 + side, 2] = transitions[:, side, 2 - side, 1] = 0.5
    emissions = np.zeros((len(right), horizon, 3, 2, 4))
    hearing = np.where(np.eye(2), right[:, None, None], 1 - right[:, None, None])
    emissions[:, :, 0, :, :2] = hearing[:, None]
    emissions[:, :, 1, :, 2] = emissions[:, :, 2, :, 3] = 1
    emissions[:, 0] = np.eye(4)[0]  # before listening, nothing is heard
    rewards = np.zeros((len(right), horizon, 4, 3)) + np.array([0, 0, 10, -100])[:, None]
    rewards[:, :-1, :, 0] -= 1
    return pomdp(
        np.broadcast_to(transitions.reshape(6, 3, 6), (len(right), 6, 3, 6)),
        [0.5, 0.5, 0, 0, 0, 0],
        emissions.reshape(-1, horizon, 6, 4),
        rewards,
        rescale=True,
        model_names=[f"accuracy {accuracy:g}" for accuracy in right],
    )


def random_pomdp(
    size: int = 64,
    *,
    states: int = 2,
    observations: int = 2,
    actions: int = 2,
    horizon: int = 3,
    seed: int = 0,
) -> Process:
    """Draws a class of stationary POMDPs.

    Each distribution of the first state, the next state and the observation is uniform on its
    simplex. All models share mean rewards that are uniform between 0 and 1 / `horizon`.

    Args:
        size, states, observations, actions, horizon: The numbers of models, hidden states,
            observations, actions and steps.
        seed: The seed of the random draws.

    Returns:
        A class as from `pomdp`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_pomdp(3, observations=4).emissions.shape
        (3, 1, 2, 4)
    """
    return pomdp(*_arrays(size, states, observations, actions, horizon, seed), horizon=horizon)


def random_psr(
    size: int = 64,
    *,
    rank: int = 2,
    observations: int = 2,
    actions: int = 2,
    horizon: int = 3,
    seed: int = 0,
) -> Process:
    """Draws a class of predictive state representations.

    The models are those of `random_pomdp` with `rank` states, written as PSRs whose core tests are
    the observations.

    Args:
        size, observations, actions, horizon, seed: As in `random_pomdp`.
        rank: The number of hidden states, which may not exceed `observations`.

    Returns:
        A class as from `psr`, with each model's optimal policy.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> bool(np.allclose(jd.models.random_psr(3).laws, jd.models.random_pomdp(3).laws))
        True
    """
    transitions, initial, emissions, rewards = _arrays(
        size, rank, observations, actions, horizon, seed
    )
    if rank > observations:
        raise ValueError("rank is above observations, which are then no core tests. Lower it.")
    unmixing = np.linalg.pinv(emissions)
    ahead = transitions @ emissions[:, None]
    operators = np.einsum("nsau,nso,nvs->noauv", ahead, emissions, unmixing)
    start = np.einsum("ns,nso->no", initial, emissions)
    return psr(operators, start, rewards, horizon=horizon, final=np.ones(observations))


def _arrays(
    size: int, states: int, observations: int, actions: int, horizon: int, seed: int
) -> tuple[
    Float[np.ndarray, "models states actions states"],
    Float[np.ndarray, "models states"],
    Float[np.ndarray, "models states observations"],
    Float[np.ndarray, "observations actions"],
]:
    """Returns random transitions, initial laws, emissions and rewards."""
    size, states, observations, actions, horizon = counts(
        size=size, states=states, observations=observations, actions=actions, horizon=horizon
    )
    rng = generator(seed, float(size) * actions * (states + observations) ** 2 * observations)
    rewards = rng.uniform(size=(observations, actions)) / horizon
    return (
        rng.dirichlet(np.ones(states), (size, states, actions)),
        rng.dirichlet(np.ones(states), size),
        rng.dirichlet(np.ones(observations), (size, states)),
        rewards,
    )
