"""The base class of every finite family of models."""

from collections.abc import Iterable
from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdec.core import checks
from jaxdec.core.labels import checked_names
from jaxdec.core.struct import LABEL, Struct
from jaxdec.models.capabilities.core import Core, Feedback
from jaxdec.models.capabilities.costs import Memory, Rounding
from jaxdec.models.capabilities.divergences import Bounded, Divergences, Streamable
from jaxdec.models.capabilities.estimation import Factored, Guarantees, MonteCarlo
from jaxdec.models.capabilities.listing import Enumerable, Listed
from jaxdec.models.capabilities.misfit import Testable
from jaxdec.models.capabilities.relative_entropy import RelativeEntropy
from jaxdec.models.capabilities.structure import Rewards, Structured

__all__ = ["Feedback", "ModelClass"]


class ModelClass(
    Struct,
    Testable,
    Core,
    Divergences,
    Factored,
    Bounded,
    Rewards,
    Streamable,
    Memory,
    Listed,
    RelativeEntropy,
    Enumerable,
    Structured,
    Guarantees,
    MonteCarlo,
    Rounding,
):
    """A finite class of N models that share K policies, and the base of every family.

    A model says what a round shows under each policy: an observation and a reward. To use a class,
    build it with a constructor in `jd.models`, and read `shape`, `values` and `unscale`.

    To write a family, subclass it. The subclass becomes a frozen dataclass and a pytree. List its
    arrays as fields, with the models along the first axis. Mark any other array with
    `jd.pure.SHARED`, and any setting with `jd.pure.STATIC`. Then implement seven methods in JAX:

    - `sample` and `log_likelihood`, the core, which simulation and Bayes' rule use;
    - `policy_values`, which defines regret;
    - `rl_divergence` and `hellinger_divergence`, which define the DEC;
    - `observation_log_likelihood` and `mean_rewards`, which Tempered Aggregation uses.

    Every other member has a default, and overriding it unlocks something. Some state facts on which
    bounds and fast paths rest: `matches_bernoulli_bandit`, `squared_terms`, `linear_form`,
    `value_divergence_constant`, `l1_divergence_constant`, `shown_reward_range` and
    `has_standard_divergences`. Facts are trusted, so state only what you can prove. A subclass that
    overrides a method which a fact may rest on loses that fact, unless it states the fact again.

    Args:
        model_names: A name for each model, which can stand for its number in other calls.
        policy_names: A name for each policy.

    Example:
        In this family an arm pays two coin flips, each worth one half.

        >>> import jaxdec as jd
        >>> import jax
        >>> import jax.numpy as jnp
        >>> class TwoFlips(jd.models.ModelClass):
        ...     chances: jax.Array  # [N, K]
        ...
        ...     def laws(self):
        ...         heads, tails = self.chances, 1 - self.chances
        ...         return jnp.stack([tails**2, 2 * heads * tails, heads**2], axis=-1)
        ...
        ...     def sample(self, model, policy, noise):
        ...         flips = jax.random.uniform(noise, (2,)) < self.chances[model, policy]
        ...         return jd.models.Feedback(None, flips.sum() / 2)
        ...
        ...     def log_likelihood(self, policy, feedback):
        ...         return jnp.log(self.laws()[:, policy, (2 * feedback.reward).astype(int)])
        ...
        ...     def policy_values(self):
        ...         return jnp.asarray(self.chances)
        ...
        ...     def rl_divergence(self, others, weights, *, mixture):
        ...         centre = weights @ others.chances
        ...         variance = 0 if mixture else weights @ (others.chances - centre) ** 2
        ...         return (self.chances - centre) ** 2 + variance
        ...
        ...     def hellinger_divergence(self, others, weights, *, mixture):
        ...         roots, laws = jnp.sqrt(self.laws()), others.laws()
        ...         if mixture:
        ...             return ((roots - jnp.sqrt(jnp.tensordot(weights, laws, 1))) ** 2).sum(-1)
        ...         squares = (roots[:, None] - jnp.sqrt(laws)) ** 2
        ...         return jnp.einsum("m,nmko->nk", weights, squares)
        ...
        ...     def observation_log_likelihood(self, policy, observation):
        ...         return jnp.zeros(len(self.chances))
        ...
        ...     def mean_rewards(self, policy, observation):
        ...         return self.chances[:, policy]
        >>> TwoFlips(jnp.array([[0.7, 0.3], [0.4, 0.6]])).values.round(2).tolist()
        [[0.7, 0.3], [0.4, 0.6]]
    """

    model_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )
    policy_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )

    _unrelated_to_facts: ClassVar[frozenset[str]] = frozenset(
        {"sample", "draw_noise", "checked_feedback", "mismatch", "align", "named"}
        | {*vars(Guarantees), *vars(Memory), *vars(Rounding)}
    )

    def prepare(self) -> "ModelClass":
        """Returns an equivalent class, as JAX arrays, in the form that is fastest to query.

        A run calls it once, before its rounds. A small linear bandit becomes a table of means.
        """
        return jax.tree.map(jnp.asarray, self)

    def named(
        self,
        model_names: Iterable[object] | None = None,
        policy_names: Iterable[object] | None = None,
    ) -> Self:
        """Returns a copy with these names for its models and policies.

        Args:
            model_names: A name for each model. None removes the models' names.
            policy_names: A name for each policy. None removes the policies' names.

        Returns:
            The same class, whose names are strings.

        Example:
            >>> import jaxdec as jd
            >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
            >>> models.named(policy_names=["left", "right"]).policy_names
            ('left', 'right')
        """
        size, policies = self.shape
        return self.replace(
            model_names=checked_names("model_names", model_names, size),
            policy_names=checked_names("policy_names", policy_names, policies),
        )

    def mismatch(self, other: "ModelClass") -> str | None:
        """Says why another class's models cannot be compared with these.

        Args:
            other: A class from outside this one, such as the truth of a run.

        Returns:
            A clause for an error message, or None if they can be compared. By default they can if
            the two classes have the same type.
        """
        if type(other) is not type(self):
            return f"it is a {type(other).__name__}, not a {type(self).__name__}"
        return None

    def align(self, truth: "ModelClass") -> "ModelClass":
        """Puts a truth from outside the class under this class's policies and reward scale.

        Args:
            truth: A class for which `mismatch` is None.

        Returns:
            The truth as a run should play it. By default it is unchanged.
        """
        return truth

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        """Validates what an `Agent` is told about a round. It runs outside JAX.

        Args:
            policy: The number of the policy that was played.
            observation: The observation as the user gave it, or None.
            reward: The reward as the user gave it, or None.

        Returns:
            The feedback as arrays, in the form that `sample` returns.

        Raises:
            ValueError: If the feedback does not have the form that this family shows.
        """
        return Feedback(jax.tree.map(np.asarray, observation), checks.array("reward", reward))
