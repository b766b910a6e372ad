"""Hybrid MDPs: the transitions stay fixed, while an adversary picks each episode's rewards."""

from collections.abc import Iterable
from dataclasses import field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.struct import SHARED, STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.availability import filled
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.facts import depends_on
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.tabular import TabularMDP, move_events, move_law
from jaxdec.models.misfit.laws import Events, FreeModel
from jaxdec.models.observations import episode_laws
from jaxdec.models.records import Feedback


class HybridMDP(TabularMDP):
    """Model n * R + r has transition n and reward r.

    Attributes:
        features: Every reward is linear in them, with one theta for all steps.
        reward_count: The number of rewards, R.
    """

    features: Float[Tensor, "steps states actions dimensions"] = field(
        kw_only=True, metadata=SHARED
    )
    reward_count: int = field(kw_only=True, metadata=STATIC)

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        """The rewards may change from one episode to the next, so only the moves are tested."""
        return FreeModel((move_law(self),), _hybrid_events)

    def with_full_information(self) -> "FullInformationMDP":
        """Returns this class with episodes that also show the number of their reward."""
        fields = vars(self).copy()
        fields["reward_numbers"] = np.arange(len(self)) % self.reward_count
        return FullInformationMDP(**fields)


class FullInformationMDP(HybridMDP):
    """The observation is (trajectory, the number of the episode's reward)."""

    reward_numbers: Int[Tensor, " models"] = field(kw_only=True)

    def mean_rewards(
        self, policy: Int[Array, ""] | None, observation: PyTree
    ) -> Float[Array, " models *batch steps"]:
        # The inherited methods pass a trajectory alone, and a round shows the pair.
        is_trajectory = isinstance(observation, Trajectory)
        return super().mean_rewards(policy, observation if is_trajectory else observation[0])

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        trajectory, number = feedback.observation
        moves = self.observation_log_likelihood(policy, trajectory)
        return jnp.where(self.reward_numbers == number, moves, -jnp.inf)

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        return FreeModel((move_law(self),), _full_information_events)

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, "steps 3"]
    ) -> Feedback:
        trajectory, rewards = super().sample(model, policy, noise)
        return Feedback((trajectory, jnp.asarray(self.reward_numbers)[model]), rewards)

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        moves = episode_laws(self.transitions, self.initial, None, self.policies)
        checks.memory("The observations", 8 * moves.size * self.reward_count, "Use fewer thetas.")
        shown = np.eye(self.reward_count)[self.reward_numbers]
        return (moves[..., None] * shown[:, None, None]).reshape(*self.shape, -1)

    def traced_laws(self) -> Float[Array, "models policies observations"]:
        shown = jax.nn.one_hot(self.reward_numbers, self.reward_count, dtype=self.dtype)
        moves, _ = self._trajectory_laws()
        return (moves[..., None] * shown[:, None, None]).reshape(*self.shape, -1)

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if not isinstance(observation, tuple | list) or len(observation) != 2:
            raise ValueError("observation must be ((states, actions), the number of the reward).")
        number = checks.integer("observation[1]", observation[1], most=self.reward_count - 1)
        trajectory, rewards = super().checked_feedback(policy, observation[0], reward)
        return Feedback((trajectory, np.int64(number)), rewards)

    def align(self, truth: ModelClass) -> Self:
        raise ValueError(
            "truth is outside the class, but full information shows the number of one of the "
            "class's rewards. Pass a model's number, or one of jd.adversaries."
        )


def hybrid_mdp(
    transitions: ArrayLike,
    initial: ArrayLike,
    features: ArrayLike,
    thetas: ArrayLike,
    policies: ArrayLike | str,
    *,
    horizon: int | None = None,
    rescale: bool = False,
    available: ArrayLike | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    r"""Builds a class of MDPs with fixed transitions, whose rewards an adversary may pick.

    The class holds every pair of one of N transitions and one of R rewards. Model `n * R + r` has
    transition n and reward r. Rewards are Bernoulli, with means that are linear in known features:

    .. math:: R^r_h(s, a) = \langle \phi_h(s, a), \theta^r_h \rangle.

    Any learner can run on the class. To have the reward change between episodes, pass one of
    `jd.adversaries` as the truth. This is the hybrid setting of Liu, Wei and Zimmert, "An Improved
    Model-Free Decision-Estimation Coefficient with Applications in Adversarial MDPs".

    Args:
        transitions, initial: Those of N models, as in `tabular_mdp`.
        features: The features of each state and action, [H, S, A, d] or [S, A, d].
        thetas: The parameters of each reward, [R, d], or [R, H, d] if they change with the step.
            In that case the class has d H features, one set for each step.
        policies: Action probabilities [K, H, S, A] or [K, S, A], or `"all"` for every
            deterministic policy. For Dig-DEC, each is a possible comparator.
        horizon, rescale, available: As in `tabular_mdp`.
        policy_names: A name for each policy.

    Returns:
        The class of N R models, with names such as `"transition 0, reward 1"`.

    Raises:
        ValueError: If the shapes disagree, if probabilities do not sum to one, or if the rewards
            need `rescale`.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> transitions, features = np.ones((1, 1, 2, 1)), np.eye(2)[None]
        >>> thetas = [[0.5, 0.0], [0.0, 0.5]]
        >>> models = jd.models.hybrid_mdp(transitions, [1], features, thetas, "all", horizon=2)
        >>> models.model_names
        ('transition 0, reward 0', 'transition 0, reward 1')
    """
    features, thetas = checks.array("features", features), checks.array("thetas", thetas)
    if horizon is None and (features.ndim == 4 or thetas.ndim == 3):
        horizon = len(features) if features.ndim == 4 else thetas.shape[1]
    kernels = tabular_mdp(transitions, initial, None, policies, horizon, available=available)
    steps, states, actions = layout = kernels.policies.shape[1:]
    if features.shape[:-1] not in (layout, layout[1:]):
        raise ValueError(
            f"features has shape {features.shape}, but must be ({steps}, {states}, {actions}, d), "
            "without the steps if it is stationary."
        )
    dimension = features.shape[-1]
    if thetas.shape[1:] not in ((dimension,), (steps, dimension)):
        raise ValueError(
            f"thetas has shape {thetas.shape}, but must be (rewards, {dimension}) or "
            f"(rewards, {steps}, {dimension})."
        )
    count, features = len(thetas), np.broadcast_to(features, (*layout, dimension))
    features = filled(features[None], kernels.available)[0]
    checks.memory("The pairs", 16.0 * count * steps * kernels.transitions.size, "Use fewer thetas.")
    if thetas.ndim == 3:
        # Values under d features do not settle those under a theta that changes with the step.
        features = np.einsum("hsad,hg->hsagd", features, np.eye(steps)).reshape(*layout, -1)
    rewards = np.einsum("hsad,rd->rhsa", features, thetas.reshape(count, -1))
    moves = kernels.transitions.repeat(count, axis=0)
    try:
        pairs = tabular_mdp(
            moves[:, 0] if moves.shape[1] == 1 else moves,
            kernels.initial.repeat(count, axis=0),
            np.tile(rewards, (len(kernels), 1, 1, 1)),
            kernels.policies,
            rescale=rescale,
            available=available,
        )
    except ValueError as error:
        raise ValueError(
            f"features . thetas, with theta r in model {count} n + r: {error}"
        ) from None
    names = [f"transition {n}, reward {r}" for n, r in np.ndindex(len(kernels), count)]
    return HybridMDP(**vars(pairs), features=features, reward_count=count).named(
        names, policy_names
    )


def _hybrid_events(models: HybridMDP, policy: Int[Array, ""], feedback: Feedback) -> tuple[Events]:
    return (move_events(models, feedback.observation),)


def _full_information_events(
    models: FullInformationMDP, policy: Int[Array, ""], feedback: Feedback
) -> tuple[Events]:
    return (move_events(models, feedback.observation[0]),)
