"""The records that a family returns: a round's feedback, its structure, and its facts."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

from jax import Array
from jaxtyping import Float, PyTree

Form = TypeVar("Form")


class Feedback(NamedTuple):
    """What one round shows the learner.

    Args:
        observation: A pytree of arrays, or None if a round shows only its reward.
        reward: The realised reward, or an array of them, such as one for each step of an episode.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.Feedback(None, 1.0).reward
        1.0
    """

    observation: PyTree
    reward: PyTree


class SquaredTerm(NamedTuple):
    r"""One part of a divergence that is a sum of squares, as `squared_terms` returns it.

    From model :math:`M` to model :math:`M'`, with points :math:`x` and masses :math:`w`, it is

    .. math:: \sum_j w^M_j(\pi) \, \big(x^M_j(\pi) - x^{M'}_j(\pi)\big)^2.

    Args:
        points: Each model's coordinates under each policy, [N, K, J].
        masses: Weights [N, K, J] that sum to one over the coordinates. None counts each square
            once.
        rooted: Whether points are roots of probabilities, so that a mixture averages their squares.

    Example:
        A bandit's D_RL has one coordinate, which is the mean.

        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> (term,) = models.squared_terms("rl")
        >>> term.points.shape, term.rooted
        ((2, 2, 1), False)
    """

    points: Float[Array, "models policies coordinates"]
    masses: Float[Array, "models policies coordinates"] | None = None
    rooted: bool = False


class Structure(NamedTuple):
    """What a class's rounds consist of. Goals and learners refuse a class that they cannot use.

    Args:
        forms: The class itself, and any others with the same models, policies and feedback. A form
            such as a `jd.pure.TabularMDP` unlocks what is defined for that structure alone.
        missing_rewards: If the class has no rewards, the cause and the remedy.
        missing_values: If a policy has no value that regret could measure, the same.
        shows_reward_alone: Whether this is a bandit, whose arms the goal `Preference` can compare.
        has_hidden_rewards: Whether rewards count towards regret but are never shown.
        has_unbounded_values: Whether values may leave [0, 1], as `jd.dec`, runs and agents allow.

    Example:
        >>> import jaxdec as jd
        >>> sea = jd.models.deep_sea(2, size=2)
        >>> sea.structure().form(jd.pure.TabularMDP) is sea
        True
    """

    forms: tuple[object, ...]
    missing_rewards: str | None = None
    missing_values: str | None = None
    shows_reward_alone: bool = False
    has_hidden_rewards: bool = False
    has_unbounded_values: bool = False

    def form(self, kind: Callable[..., Form]) -> Form | None:
        """Returns the first of `forms` that is of this type, or None."""
        return next((cast(Form, f) for f in self.forms if isinstance(f, cast(type, kind))), None)


class Sampling(NamedTuple):
    """Says that a class's estimates are means of independent terms with their natural ranges.

    Attributes:
        samples: How many terms each mean has.
        episodes: How many independent episodes a round shows. Their affinities multiply.
        policies: How many policies one episode can follow.
    """

    samples: int
    episodes: int
    policies: int


class Facts(NamedTuple):
    """What a family can prove of its rounds. The defaults claim nothing.

    Args:
        shown_reward_range: The width of the range of a round's total reward, if `observation_laws`
            shows that reward. It unlocks the bound "information ratio" of `worst_case_dig_dec`.
        has_standard_divergences: Whether values and divergences follow from the class's tables as
            the papers define. It unlocks the bounds that are proved for MDPs, episodes and duels.
        sampling: How Monte Carlo estimates are made, if that is enough to bound their errors.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.bernoulli_bandit([[0.7, 0.3]]).facts().shown_reward_range
        1
    """

    shown_reward_range: float = math.inf
    has_standard_divergences: bool = False
    sampling: Sampling | None = None
