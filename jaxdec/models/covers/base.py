"""Finite covers of infinite classes (Chen, Mei and Bai, Definition C.5)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.bandits.glm import LINKS, Link, glm_bandit
from jaxdec.models.bandits.parametric import from_function
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.base import step_reward_laws
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.facts import depends_on
from jaxdec.models.mdps.tabular import Dynamics, TabularMDP, episode_events, move_events, move_law
from jaxdec.models.misfit.laws import Events, FreeModel
from jaxdec.models.records import Feedback


@dataclass(frozen=True, eq=False, repr=False)
class Cover:
    """A finite class that stands for an infinite one, described but not yet built.

    `bandit_cover`, `tabular_cover` and `linear_mixture_cover` return it. Its size is a product over
    all that is unknown, so read `size` before you call `build`. A bracket on the built class is for
    the DEC of that finite class, and not of the infinite one.

    Attributes:
        size: Exactly how many models `build` makes.
        rho: An upper bound on the cover's radius, or None if none is known. The radius is that of
            Definition C.5 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
            Coefficients".

    Example:
        >>> import jaxdec as jd
        >>> jd.models.bandit_cover(0, 1, resolution=100, features=[[1, 0], [0, 1]])
        <Cover of 10,000 models, not built yet>
    """

    size: int
    rho: float | None
    _model_entries: int
    _build: Callable[[], ModelClass]

    def __repr__(self) -> str:
        return f"<Cover of {self.shown_size} models, not built yet>"

    @property
    def shown_size(self) -> str:
        """The size as text, with a power of ten for a very large one."""
        return f"{self.size:,}" if self.size < 10**15 else f"about 10^{math.log10(self.size):.0f}"

    def build(self) -> ModelClass:
        """Builds the finite class.

        Returns:
            A class of `size` models.

        Raises:
            ValueError: If the class would not fit in memory.

        Example:
            >>> import jaxdec as jd
            >>> jd.models.bandit_cover(0, 1, resolution=2, features=[[1.0]]).build().values.tolist()
            [[0.25], [0.75]]
        """
        checks.memory(
            f"A cover of {self.shown_size} models",
            48.0 * min(self.size, 10**15) * self._model_entries,
            "Lower resolution, or leave fewer parameters unknown.",
        )
        return self._build()


class CoveredMDP(TabularMDP):
    """Each model stands for a cell of MDPs. Tempered updates use the cell's `ceilings`.

    They are unnormalised laws, shaped as the class's own, that dominate all those in the cell.
    """

    ceilings: Dynamics = field(kw_only=True)

    def optimistic_log_likelihood(
        self, policy: Int[Array, ""], observation: Trajectory
    ) -> Float[Array, " models"]:
        optimistic = self.replace(**vars(self.ceilings))
        return optimistic.observation_log_likelihood(policy, observation)

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        """With the ceilings as likelihoods, it is the infinite class that is tested."""
        return FreeModel((move_law(self), *step_reward_laws(self)), _covered_events)

    def guarantee_obstacle(self) -> str:
        return (
            "On a cover, Theorem C.7 needs the DEC of the infinite class, and the rounds' brackets "
            "are the cover's own."
        )


def _covered_events(
    models: CoveredMDP, policy: Int[Array, ""], feedback: Feedback
) -> tuple[Events, ...]:
    moves, *rewards = episode_events(models, policy, feedback)
    optimistic = move_events(models.replace(**vars(models.ceilings)), feedback.observation)
    return moves._replace(ceilings=optimistic.predictions), *rewards


def bandit_cover(
    low: ArrayLike,
    high: ArrayLike,
    resolution: ArrayLike,
    *,
    features: ArrayLike | None = None,
    link: Link = "identity",
    function: Callable[[Array], Array] | None = None,
    lipschitz: float | None = None,
    sigma: float | None = None,
) -> Cover:
    """Describes a grid of bandits that covers a box of parameters.

    The models are the centres of the grid's cells. A bandit shows no observation, so its cover
    needs no optimistic likelihood. Give exactly one of `features` and `function`.

    Args:
        low: The box's lowest corner, [d]. With `features`, one number may stand for all.
        high: The box's highest corner. Where it equals `low`, that parameter is known.
        resolution: The number of cells along each axis, as one number or [d].
        features: Each arm's features, [K, d], for a generalised linear bandit.
        link: The function from inner products to means, as in `glm_bandit`. It needs `features`.
        function: A JAX function from one model's parameters, [d], to its K means.
        lipschitz: For a function or link of your own, the most that a mean can change when no input
            changes by more than 1. Without it, `rho` is None.
        sigma: The standard deviation of normal rewards. By default, rewards are Bernoulli.

    Returns:
        The cover, which is not built yet. Its `rho` is an upper bound on how far a mean can be from
        that at the centre of its cell.

    Raises:
        ValueError: If both or neither of `features` and `function` are given, if the dimensions
            disagree, or if `high` is below `low`.

    Example:
        >>> import jaxdec as jd
        >>> cover = jd.models.bandit_cover(0, 1, resolution=4, features=[[1, 0], [0, 1]])
        >>> cover.size, cover.rho
        (16, 0.125)
    """
    if (features is None) == (function is None):
        raise ValueError("Give exactly one of features and function, for the arms' means.")
    if function is not None and (link != "identity" or checks.array("low", low).ndim != 1):
        raise ValueError(
            "With function, low must have an entry for each parameter, and link does not apply. "
            "Give low as a list, and put the link inside the function."
        )
    known = None if features is None else checks.array("features", features, "arms, dimensions")
    starts, widths, cells = checked_grid(
        low, high, resolution, () if known is None else known.shape[1:]
    )
    slope = None if lipschitz is None else checks.number("lipschitz", lipschitz, least=0)
    if known is not None and not callable(link):
        slope = LINKS[checks.choice("link", link, list(LINKS))][1]
    reach = (widths if known is None else np.abs(known) @ widths).max() / 2

    def build() -> ModelClass:
        centres = starts + widths * (combinations(cells) + 0.5)
        if function is not None:
            return from_function(centres, function, sigma=sigma)
        return glm_bandit(centres, np.asarray(known), link, sigma=sigma)

    return Cover(
        math.prod(cells), None if slope is None else float(slope * reach), len(cells), build
    )


def checked_grid(
    low: ArrayLike, high: ArrayLike, resolution: ArrayLike, shape: tuple[int, ...]
) -> tuple[Float[np.ndarray, " dimensions"], Float[np.ndarray, " dimensions"], list[int]]:
    """Returns the box's first corner, a cell's widths, and the number of cells along each axis."""
    low, high = checks.array("low", low), checks.array("high", high)
    cells = checks.integers("resolution", resolution, least=1)
    shapes = {"low": low.shape, "high": high.shape, "resolution": cells.shape, "features": shape}
    if len(found := set(shapes.values()) - {()}) > 1 or any(len(axes) > 1 for axes in found):
        listed = ", ".join(f"{name} {axes}" for name, axes in shapes.items() if axes)
        raise ValueError(f"The box's dimensions disagree: {listed}. Give each one number, or [d].")
    low, high, cells = np.broadcast_arrays(low, high, cells, np.empty(shape or 1))[:3]
    checks.entries("high", high, high >= low, "must not be below low")
    cells = np.where(high > low, cells, 1)
    return low, (high - low) / cells, cells.tolist()


def combinations(counts: Sequence[int]) -> Int[np.ndarray, "combinations counts"]:
    """Returns every choice of one number below each count, with the last changing fastest."""
    strides = np.cumprod([1, *counts[:0:-1]])[::-1]
    return np.arange(math.prod(counts))[:, None] // strides % np.array(counts)
