"""Named and random classes of bandits, and of partial monitoring."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import counts, generator
from jaxdec.models.bandits.bernoulli import BernoulliBandit, bernoulli_bandit
from jaxdec.models.bandits.glm import Link, glm_bandit
from jaxdec.models.base import ModelClass
from jaxdec.models.monitoring import partial_monitoring
from jaxdec.models.outcomes import Finite, finite


def revealing_bandit(bits: int = 6, *, gap: float = 0.3) -> Finite:
    """Builds a bandit in which some arms pay nothing, but tell which arm is best.

    There are `2**bits` models, each with its own best arm. An ordinary arm pays a Bernoulli reward
    of mean 1/2, or of mean 1/2 + `gap` in its own model. Revealing arm b pays nothing. It shows a
    Bernoulli outcome of mean 1/2 + `gap` if bit b of the model's number is set, and of mean 1/2 if
    not.

    Args:
        bits: The number of revealing arms, from 1 to 12.
        gap: The best arm's lead, from 0 to 0.5.

    Returns:
        A class as from `finite`, with `2**bits` ordinary arms and then `bits` revealing ones.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.revealing_bandit(bits=1).policy_names
        ('arm 0', 'arm 1', 'reveal 0')
    """
    bits = checks.integer("bits", bits, least=1, most=12)
    gap = checks.number("gap", gap, least=0, most=0.5)
    size = 2**bits
    digits = np.arange(size)[:, None] >> np.arange(bits) & 1
    ones = 0.5 + gap * np.hstack([np.eye(size), digits])
    rewards = np.zeros((size, size + bits, 2))
    rewards[:, :size, 1] = 1
    return finite(np.stack([1 - ones, ones], axis=-1), rewards, policy_names=_arm_names(bits))


def revealing_actions(bits: int = 3, *, gaps: ArrayLike | None = None) -> Finite:
    """Builds the class on which the DEC for regret is far above the DEC for PAC learning.

    This is Proposition D.1 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". The arms are those of `revealing_bandit`, but an ordinary
    arm's observation is noise, so the divergence D_RL sees only its mean reward. At a gamma too
    large for the least gap, both coefficients vanish.

    Args:
        bits: The number of revealing arms, from 1 to 10. There are `2**bits` ordinary arms.
        gaps: The best arm's possible leads, each in (0, 0.5]. The default starts at 1/3, and halves
            16 times.

    Returns:
        A class as from `finite`. Model 0, named `"flat"`, has no best arm. Then comes a model for
        each gap and each best arm.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.revealing_actions(bits=1, gaps=[0.25]).model_names
        ('flat', 'gap 0.25, arm 0', 'gap 0.25, arm 1')
    """
    bits = checks.integer("bits", bits, least=1, most=10)
    gaps = checks.array("gaps", 2.0 ** -np.arange(17) / 3 if gaps is None else gaps).ravel()
    checks.entries("gaps", gaps, (gaps > 0) & (gaps <= 0.5), "must lie in (0, 0.5]")
    arms = 2**bits
    checks.memory("This instance", 64 * len(gaps) * arms**2, "Use fewer bits or gaps.")
    digits = np.arange(arms)[:, None] >> np.arange(bits) & 1
    lifts = np.vstack([np.zeros(arms + bits), *(gaps[:, None, None] * np.c_[np.eye(arms), digits])])
    ordinary = np.arange(arms + bits) < arms
    ones, means = 0.5 + lifts * ~ordinary, (0.5 + lifts) * ordinary
    return finite(
        np.stack([1 - ones, ones], axis=-1),
        np.stack([means, means], axis=-1),
        model_names=["flat", *(f"gap {gap:g}, arm {arm}" for gap in gaps for arm in range(arms))],
        policy_names=_arm_names(bits),
    )


def omle_separation(arms: int = 32, *, gap: float = 0.1, seed: int = 0) -> BernoulliBandit:
    """Builds the bandit class on which OMLE is slow, and posterior sampling is not.

    This is Proposition 46 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". Model i has the mean 1/2 - `gap` before arm i, and 1/2 + `gap` at it. The paper
    leaves the later means open, and here each is a random one of those two. The gap shrinks by a
    hundredth from the first model to the last. When the last model is true, OMLE rules out the
    others one by one.

    Args:
        arms: The number of arms, and of models, from 2 to 4,096.
        gap: The last model's distance from 1/2, from 0 to 0.25.
        seed: The seed of the random draws.

    Returns:
        A class as from `bernoulli_bandit`.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.omle_separation(arms=3).means[-1].round(2).tolist()
        [0.4, 0.4, 0.6]
    """
    arms, seed = checks.integer("arms", arms, least=2, most=4096), checks.integer("seed", seed)
    gap = checks.number("gap", gap, least=0, most=0.25)
    later = np.random.default_rng(seed).choice([-1, 1], (arms, arms))
    signs = np.triu(later, 1) + np.eye(arms) - np.tri(arms, k=-1)
    return bernoulli_bandit(0.5 + gap * np.linspace(1.01, 1, arms)[:, None] * signs)


def _arm_names(bits: int) -> list[str]:
    return [f"arm {arm}" for arm in range(2**bits)] + [f"reveal {bit}" for bit in range(bits)]


def optimism_separation(rounds: int = 1000) -> Finite:
    r"""Builds the three-armed bandit on which optimism is slow, and Dig-DEC is not.

    This is Theorem 14 of "An Improved Model-Free Decision-Estimation Coefficient with Applications
    in Adversarial MDPs". The two models disagree on which of the first two arms is better, by
    :math:`1 / (8 \sqrt{T})`. The third arm pays almost nothing, with the same mean in both models,
    but one play of it tells them apart.

    Args:
        rounds: The length T of the run for which the class is made.

    Returns:
        A class as from `finite`, with two models and three arms.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.optimism_separation(rounds=100).values[0].round(3).tolist()
        [0.494, 0.506, 0.002]
    """
    gap = 1 / (16 * np.sqrt(checks.integer("rounds", rounds, least=1)))
    worse, better = [0.5 + gap, 0.5 - gap, 0, 0], [0.5 - gap, 0.5 + gap, 0, 0]
    probs = [[worse, better, [0.5, 0, 0.5, 0]], [better, worse, [0, 0, 0, 1]]]
    return finite(probs, np.broadcast_to([0, 1, gap / 2, gap / 4], (2, 3, 4)))


def random_glm_bandit(
    size: int = 64, *, arms: int = 8, dimension: int = 3, link: Link = "logistic", seed: int = 0
) -> ModelClass:
    """Draws a class of generalised linear bandits, with Bernoulli rewards.

    The arms' features are uniform on the unit sphere, and each model's parameters are standard
    normal.

    Args:
        size, arms, dimension: The numbers of models, arms and features.
        link: The function from an inner product to a mean in [0, 1], as in `glm_bandit`.
        seed: The seed of the random draws.

    Returns:
        A class as from `glm_bandit`.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_glm_bandit(5, arms=3).shape
        (5, 3)
    """
    size, arms, dimension = counts(size=size, arms=arms, dimension=dimension)
    rng = generator(seed, float(size + arms) * dimension)
    features = rng.normal(size=(arms, dimension))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return glm_bandit(rng.normal(size=(size, dimension)), features, link)


def label_efficient_prediction(size: int = 101, *, cost: float = 1) -> ModelClass:
    """Builds the problem of guessing a random bit, which can be seen only at a cost.

    A right guess earns 1, and shows nothing. Asking earns 1 - `cost`, and shows the bit. With a
    cost above a half, asking is the best action in no model, so Thompson sampling never learns the
    bit's probability.

    Args:
        size: The number of models, at least 2. The bit's probability runs evenly from 0 to 1.
        cost: The cost of asking, from 0 to 1.

    Returns:
        A class as from `partial_monitoring`, with the actions `"guess 0"`, `"guess 1"` and `"ask"`.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.label_efficient_prediction(3, cost=0.75).values.tolist()
        [[1.0, 0.0, 0.25], [0.5, 0.5, 0.25], [0.0, 1.0, 0.25]]
    """
    asking = 1 - checks.number("cost", cost, least=0, most=1)
    rewards, feedback = np.array([[1, 0], [0, 1], [asking, asking]]), [[0, 0], [0, 0], [0, 1]]
    names = ["guess 0", "guess 1", "ask"]
    return partial_monitoring(_coins(size), rewards, feedback, policy_names=names)


def apple_tasting(size: int = 101) -> ModelClass:
    """Builds the problem of selling apples unseen, or tasting them to learn how many are rotten.

    Selling earns 1 if the apple is good, and shows nothing. Tasting earns 1 if it is rotten, and
    shows whether it was.

    Args:
        size: The number of models, at least 2. The share of rotten apples runs evenly from 0 to 1.

    Returns:
        A class as from `partial_monitoring`, with the actions `"sell"` and `"taste"`.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.apple_tasting(3).values.tolist()
        [[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]]
    """
    feedback = [[0, 0], [0, 1]]
    return partial_monitoring(_coins(size), np.eye(2), feedback, policy_names=["sell", "taste"])


def dynamic_pricing(
    size: int = 64, *, prices: int = 5, cost: float = 2, seed: int = 0
) -> ModelClass:
    """Draws a class of pricing problems, in which the seller sees only whether a sale is made.

    The buyer has a random limit, and accepts any price up to it. A sale loses the difference
    between the limit and the price, and a refusal loses `cost`. The reward is one less the loss's
    share of the largest loss. Each model's distribution of limits is uniform on the simplex.

    Args:
        size: The number of models.
        prices: The highest price. Prices and limits are the whole numbers from 1 to this.
        cost: The loss from a refusal.
        seed: The seed of the random draws.

    Returns:
        A class as from `partial_monitoring`, with an action for each price.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.dynamic_pricing(4, prices=3).policy_names
        ('price 1', 'price 2', 'price 3')
    """
    size, prices = counts(size=size, prices=prices)
    cost = checks.number("cost", cost, least=0)
    laws = generator(seed, float(size + prices) * prices).dirichlet(np.ones(prices), size)
    margins = np.arange(prices) - np.arange(prices)[:, None]
    losses = np.where(margins >= 0, margins, cost)
    names = [f"price {price + 1}" for price in range(prices)]
    rewards = 1 - losses / (losses.max() or 1)
    return partial_monitoring(laws, rewards, margins >= 0, policy_names=names)


def random_partial_monitoring(
    size: int = 64, *, actions: int = 4, outcomes: int = 4, symbols: int = 2, seed: int = 0
) -> ModelClass:
    """Draws a class of partial monitoring problems.

    Each model's distribution of outcomes is uniform on the simplex. All models share a table of
    rewards that are uniform in [0, 1], and a table of uniformly drawn symbols.

    Args:
        size, actions, outcomes: The numbers of models, actions and hidden outcomes.
        symbols: The number of symbols that a round may show.
        seed: The seed of the random draws.

    Returns:
        A class as from `partial_monitoring`.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.random_partial_monitoring(3, actions=2).shape
        (3, 2)
    """
    size, *shape, symbols = counts(size=size, actions=actions, outcomes=outcomes, symbols=symbols)
    rng = generator(seed, float(size + actions) * outcomes)
    rewards, feedback = rng.uniform(size=shape), rng.integers(symbols, size=shape)
    return partial_monitoring(rng.dirichlet(np.ones(shape[1]), size), rewards, feedback)


def _coins(size: int) -> Float[np.ndarray, "models 2"]:
    """Returns the laws of coins whose chance of heads runs evenly from 0 to 1."""
    chances = np.linspace(0, 1, checks.integer("size", size, least=2, most=10**7))
    return np.column_stack([1 - chances, chances])
