"""What the worst-case DEC says of a horizon or an accuracy (Theorems 9 and 10)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.dec import dec_search, worst_case_with_sampling_error
from jaxdec.complexity.worst_case.search import Search
from jaxdec.core import checks
from jaxdec.core.bracket import Bracket
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.core.warnings import warn
from jaxdec.learners.e2d import E2D
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import is_sample
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal

_FIRST_GAMMAS = np.logspace(-3, 12, 16)
# Each round adds so many gammas inside an interval, so that the last one spans under 1%.
_POINTS = 3
_ROUNDS = 4
_THEOREM_9_CONSTANT = 10


@dataclass(frozen=True, eq=False)
class SampleComplexity(Bracket):
    """A certified bracket on the least gamma at which the worst-case DEC is at most epsilon.

    `sample_complexity` returns one. Its bounds have the shape of `epsilon`. It is `converged` if
    they are within 5% of each other.

    Attributes:
        lower: The largest gamma proved too small, or zero if there is none.
        upper: The least gamma proved large enough. It is zero if the minimax loss is already within
            epsilon, and infinite if no gamma up to 1e12 is proved enough.
        of_sample: Whether the class is a sample of an infinite one, from `jd.models.from_counts` or
            a continuous class's `draws`. The infinite class may need far more than `upper`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.sample_complexity(models, epsilon=0.05, steps=0)
        >>> bool(2.7 < found.lower <= found.upper < 2.9)
        True
    """

    of_sample: bool = False


@dataclass(frozen=True, eq=False)
class BestGamma:
    """The gamma that gives E2D its best guarantee, as `best_gamma` returns it.

    The fields have the shape of `rounds`.

    Attributes:
        gamma: The best of the gammas tried, judged by the upper bound on the worst-case DEC.
        bound: What E2D is guaranteed at `gamma`: a bound on its regret, or on its output's score if
            the goal explores freely.
        estimated_gamma: The best gamma as judged by the lower bound on the worst-case DEC.
        estimated_bound: The theorem's expression at `estimated_gamma`, with that lower bound. It
            guarantees nothing.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> tuned = jd.best_gamma(models, rounds=10_000, steps=0)
        >>> bool(tuned.estimated_bound <= tuned.bound)
        True
    """

    gamma: Float[np.ndarray, " *batch"]
    bound: Float[np.ndarray, " *batch"]
    estimated_gamma: Float[np.ndarray, " *batch"]
    estimated_bound: Float[np.ndarray, " *batch"]


class _Curve(NamedTuple):
    """Bounds on the worst-case DEC at rising gammas."""

    gammas: Float[np.ndarray, " gammas"]
    lower: Float[np.ndarray, " gammas"]
    upper: Float[np.ndarray, " gammas"]


@follows_user_code
def sample_complexity(
    models: ModelClass,
    epsilon: ArrayLike,
    goal: Goal = REGRET,
    *,
    starts: int = 16,
    steps: int = 120,
    seed: int = 0,
    device: Devices = None,
    memory: float | str | None = None,
) -> SampleComplexity:
    r"""Brackets the price of information at which the worst-case DEC falls to an accuracy.

    .. math::

        T^{\mathrm{dec}}(\varepsilon)
        = \inf \{ \gamma : \mathrm{dec}_\gamma(\mathcal{M}) \le \varepsilon \}.

    For a goal that explores freely, and the hardest reward noise, the minimax number of rounds lies
    between :math:`T^{\mathrm{dec}}(3 \varepsilon)` and
    :math:`T^{\mathrm{dec}}(\varepsilon / 2) \log(N) / \varepsilon`, up to factors that the paper
    leaves open. See Theorems 9 and 10 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". The search tries gammas from 1e-3 to 1e12, and then looks
    closer.

    Args:
        models: A class of N models.
        epsilon: The accuracy: a positive number, or an array of them.
        goal: One of `jd.goals`.
        starts, steps, seed, device, memory: As in `worst_case_dec`.

    Returns:
        A `SampleComplexity`: a certified bracket with the shape of `epsilon`.

    Warns:
        UserWarning: If `models` is a sample of an infinite class, which `of_sample` also marks.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.sample_complexity(models, epsilon=0.05, steps=0)
        >>> print(found.lower.round(1), found.upper.round(1))
        2.8 2.8
    """
    epsilons, ascent = checks.positive("epsilon", epsilon), Ascent.checked(starts, steps, seed)
    atol = float(np.clip(epsilons.min() / 100, 1e-6, 1e-3))
    options = DecOptions.checked(goal, "rl", False, Resources.checked(device, memory))
    search = dec_search(models, options, ascent, atol)
    if of_sample := is_sample(models):
        warn(
            f"models is a sample of {len(models):,} from an infinite class, and the bracket is for "
            "the sample alone. The whole class may need far more. To measure that, pass the "
            "continuous class, such as jd.models.beta_bernoulli, to jd.worst_case_dec.",
            UserWarning,
        )

    def ends(curve: _Curve) -> Int[np.ndarray, "2 ..."]:
        """Returns the positions of the last gamma proved too small, and the first enough."""
        places = np.arange(len(curve.gammas))
        short = np.where(curve.lower > epsilons[..., None], places, -1).max(axis=-1)
        return np.stack([short, (curve.upper > epsilons[..., None]).sum(axis=-1)])

    def intervals(curve: _Curve) -> Int[np.ndarray, " intervals"]:
        short, enough = ends(curve)
        return np.append(short, enough - 1)

    curve, covers = _zoomed(search, intervals)
    short, enough = ends(curve)
    gammas = np.concatenate([[0], curve.gammas, [np.inf]])
    free = search.upper_bounds(np.inf, None)["minimax loss"] <= epsilons
    free &= not search.evaluator.models.replicates()  # that loss leaves out the sampling error
    upper = np.where(free, 0, gammas[enough + 1])[()]
    lower = gammas[short + 1]
    return SampleComplexity(lower, upper, of_sample, converged=upper <= 1.05 * lower, covers=covers)


@follows_user_code
def best_gamma(
    models: ModelClass,
    rounds: ArrayLike,
    goal: Goal = REGRET,
    *,
    delta: float = 0.05,
    starts: int = 16,
    steps: int = 120,
    seed: int = 0,
    device: Devices = None,
    memory: float | str | None = None,
) -> BestGamma:
    r"""Finds the gamma that gives E2D the best guarantee at a horizon.

    With probability at least :math:`1 - \delta`, the regret of E2D over :math:`T` rounds is at most

    .. math:: T \, \mathrm{dec}_\gamma(\mathcal{M}) + 10 \, \gamma \log(N / \delta).

    This is Theorem 9 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". For a goal that explores freely, the bound is on the output's score, and is
    divided by :math:`T`. It is for E2D with its default estimator and a uniform prior. Where
    Theorem C.1 gives that estimator a constant above 10, that constant is used.

    The search tries gammas from 1e-3 to 1e12, and then looks closer. At a short horizon the best is
    the least one tried. There the theorem promises no more than not learning does, and E2D at that
    gamma has linear regret.

    Args:
        models: A class of N models.
        rounds: The horizon :math:`T`: a whole number from 1 to 1e12, or an array of them.
        goal: One of `jd.goals`.
        delta: The probability with which the guarantee may fail.
        starts, steps, seed, device, memory: As in `worst_case_dec`.

    Returns:
        A `BestGamma`, with the shape of `rounds`. Its `bound` is a proved upper bound.

    Raises:
        ValueError: If an argument is invalid, or E2D has no guarantee on this class at its
            defaults.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> tuned = jd.best_gamma(models, rounds=10_000, steps=0)
        >>> print(tuned.gamma.round(1), tuned.bound.round(-1))
        4.9 180.0
    """
    horizons = checks.integers("rounds", rounds, least=1, most=10**12)
    delta = checks.number("delta", checks.probability("delta", delta))
    ascent = Ascent.checked(starts, steps, seed)
    options = DecOptions.checked(goal, "rl", False, Resources.checked(device, memory))
    search = dec_search(models, options, ascent, 1e-3)
    try:
        constant = E2D(1, goal=goal).estimation_price(search.evaluator.models)
    except ValueError as obstacle:
        raise ValueError(
            "models has no bound from Theorem 9 at E2D's defaults, so use AnytimeE2D, or pick "
            f"gamma from worst_case_dec. For E2D: {obstacle}"
        ) from None
    price = max(float(constant), _THEOREM_9_CONSTANT) * np.log(search.evaluator.size / delta)

    def bounds(curve: _Curve) -> Float[np.ndarray, "2 *batch gammas"]:
        """Returns the theorem's bound from the upper bounds, and then from the lower."""
        decs = curve.upper, curve.lower.clip(0)
        return np.stack([horizons[..., None] * dec + price * curve.gammas for dec in decs])

    def intervals(curve: _Curve) -> Int[np.ndarray, " intervals"]:
        best = bounds(curve).argmin(axis=-1)
        return np.append(best - 1, best)

    curve, _ = _zoomed(search, intervals, rounds=2)
    found = bounds(curve)
    gammas, least = curve.gammas[found.argmin(axis=-1)], found.min(axis=-1)
    least = least / horizons if goal.separate_output else least
    return BestGamma(gammas[0], least[0], gammas[1], least[1])


def _zoomed(
    search: Search, intervals: Callable[[_Curve], np.ndarray], rounds: int = _ROUNDS
) -> tuple[_Curve, str | None]:
    """Returns the curve, and what it covers. `intervals` says after which gammas to look closer."""
    curve, fresh = np.zeros((3, 0)), _FIRST_GAMMAS
    for _ in range(rounds + 1):
        found = worst_case_with_sampling_error(search, fresh, search.without_warnings(fresh))
        curve = np.hstack([curve, [fresh, found.lower, found.upper]])
        curve = curve[:, curve[0].argsort()]
        curve[1] = np.maximum.accumulate(curve[1, ::-1])[::-1]
        curve[2] = np.minimum.accumulate(curve[2])
        after = np.intersect1d(intervals(_Curve(*curve)), np.arange(curve.shape[1] - 1))
        if not len(after):
            break
        fresh = np.geomspace(curve[0, after], curve[0, after + 1], _POINTS + 2)[1:-1].ravel()
    return _Curve(*curve), found.covers
