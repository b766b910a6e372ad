"""Listing everything that a round can show, rewards included, with its probability."""

from typing import TypeVar

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import array_module
from jaxdec.core.types import Tensor
from jaxdec.models.episodic.planning import step_of

Outcomes = TypeVar("Outcomes", Array, np.ndarray)

MAX_OBSERVATIONS = 2**14
# A large class lists fewer, so that its table of laws stays below this size.
_MAX_ENTRIES = 2**25


class UnlistedError(ValueError):
    """A class's observations cannot be listed."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The posterior term lists a round's observations, but {cause}. Use "
            "divergence='kl_only', which needs no list."
        )
        self.cause = cause


def with_bernoulli(chances: Outcomes | np.ndarray | int, means: Outcomes) -> Outcomes:
    """Splits each outcome, on the last axis, in two by a Bernoulli reward with these means."""
    return array_module(means).concatenate([chances * means, chances * (1 - means)], axis=-1)


def episode_laws(
    transitions: Float[Tensor, "models moves states actions states"],
    initial: Float[Tensor, "models states"],
    rewards: Float[Tensor, " models #steps states actions"] | None,
    policies: Float[Tensor, "policies steps states actions"],
) -> Float[np.ndarray, "models policies observations"]:
    """Returns the probabilities of each policy's reachable episodes, padded with zeros."""
    most = _observation_limit(len(initial), len(policies))
    tables = np.asarray(transitions), np.asarray(initial)
    means = None if rewards is None else np.asarray(rewards)
    return _padded([_policy_laws(*tables, means, policy, most) for policy in np.asarray(policies)])


def listed_laws(
    chances: Float[np.ndarray, "models trajectories"],
    choices: Float[np.ndarray, "policies trajectories"],
    means: Float[np.ndarray, "models trajectories steps"],
) -> Float[np.ndarray, "models policies observations"]:
    """Returns `episode_laws` from the models' and the policies' factors in listed trajectories."""
    most, means = _observation_limit(len(chances), len(choices)), _informative(means)

    def of_policy(
        factors: Float[np.ndarray, " trajectories"],
    ) -> Float[np.ndarray, "models observations"]:
        (episodes,) = np.nonzero(factors * chances.max(axis=0))
        laws = chances[:, episodes] * factors[episodes]
        for step in range(means.shape[-1]):
            laws = with_bernoulli(laws, means[:, episodes, step])
            kept = laws.any(axis=0)
            laws, episodes = laws[:, kept], np.tile(episodes, 2)[kept]
            _require_few(len(episodes), most)
        return laws

    return _padded([of_policy(factors) for factors in choices])


def _observation_limit(size: int, policies: int) -> int:
    return min(MAX_OBSERVATIONS, _MAX_ENTRIES // (size * policies))


def _require_few(count: int, most: int) -> None:
    if count > most:
        raise UnlistedError(f"a policy has over {most:,}, the limit for this class")


def _informative(means: Float[np.ndarray, "models ..."]) -> Float[np.ndarray, "models ..."]:
    """Replaces by 1 each mean on which all models agree, since its reward tells none apart."""
    return np.where(np.ptp(means, axis=0) > 0, means, 1)


def _padded(
    laws: list[Float[np.ndarray, "models _"]],
) -> Float[np.ndarray, "models policies observations"]:
    widest = max(law.shape[1] for law in laws)
    return np.stack([np.pad(law, ((0, 0), (0, widest - law.shape[1]))) for law in laws], axis=1)


def _policy_laws(
    transitions: Float[np.ndarray, "models moves states actions states"],
    initial: Float[np.ndarray, "models states"],
    rewards: Float[np.ndarray, " models #steps states actions"] | None,
    policy: Float[np.ndarray, "steps states actions"],
    most: int,
) -> Float[np.ndarray, "models observations"]:
    def branch(
        laws: Float[np.ndarray, "models histories"],
        options: Float[np.ndarray, "#models *place options"],
        *place: Int[np.ndarray, " histories"],
    ) -> tuple[np.ndarray, ...]:
        """Extends each history by each option that is possible at its place."""
        parts, count = [], 0
        for option in range(options.shape[-1]):
            extended = laws * np.moveaxis(options[..., option], 0, -1)[place].T
            (kept,) = np.nonzero(extended.any(axis=0))
            parts.append((extended[:, kept], kept, np.full(len(kept), option)))
            _require_few(count := count + len(kept), most)
        return tuple(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))

    laws, _, state = branch(np.ones((len(initial), 1)), initial[:, None], np.zeros(1, int))
    for step, choices in enumerate(policy):
        laws, parent, action = branch(laws, choices[None], state)
        state = state[parent]
        if rewards is not None:
            means = _informative(step_of(rewards, step)[..., None])
            laws, parent, _ = branch(laws, with_bernoulli(np.ones(1), means), state, action)
            state, action = state[parent], action[parent]
        if step + 1 < len(policy):
            laws, _, state = branch(laws, step_of(transitions, step), state, action)
    return laws
