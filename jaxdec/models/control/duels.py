"""Comparisons between two episodes of nonlinear control, estimated from fixed draws."""

from dataclasses import field
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.shapes import checked_shape
from jaxdec.core.struct import SHARED, STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.duels import checked_win_rates
from jaxdec.models.control.nonlinear import NonlinearControl, hellinger_to
from jaxdec.models.coverage import BATCHES
from jaxdec.models.distances import bernoulli_log_likelihood, joint_hellinger
from jaxdec.models.episodic.duels import Comparison, Episode, EpisodeDuels, Noise, win_rate
from jaxdec.models.records import Facts, Feedback

# The two episodes' states, and 1 if the first was preferred.
Duel = tuple[Float[Array, "steps dimensions"], Float[Array, "steps dimensions"], Float[Array, ""]]


class ControlDuels(EpisodeDuels):
    """A round shows (first episode's states, second episode's states, 1 if the first won).

    The models share their reward, and so the verdict's law given the states. Only the states tell
    the models apart.

    Attributes:
        control: The class whose episodes are compared.
        rival_draws: The noise of each sampled episode's rival, which is independent of its own.
        comparison: The name of a rule, or a function of two episodes.
    """

    control: NonlinearControl
    rival_draws: Float[Tensor, "samples steps dimensions"] = field(metadata=SHARED)
    comparison: Comparison = field(metadata=STATIC)

    _episode_name: ClassVar[str] = "episode's states"

    @property
    def single(self) -> NonlinearControl:
        return self.control

    @classmethod
    def of(cls, control: NonlinearControl, comparison: Comparison) -> "ControlDuels":
        """Builds the duels, and checks a user's comparison on the sampled episodes."""
        draws = np.array(control.draws, np.float64)
        # The rivals' noise follows from the class's seed, so a truth gets the same.
        rng = np.random.default_rng(draws.ravel()[:4].view(np.uint64))
        duels = cls(control, rng.normal(size=draws.shape), comparison)
        if callable(comparison):
            with double_precision():
                for model in range(len(duels)):
                    name = f"comparison, in model {model}, of the sampled episodes"
                    checked_win_rates(name, checks.array(name, _some_verdicts(duels, model)))
        return duels

    def replicates(self) -> list[Self]:
        batches = zip(self.control.replicates(), np.split(self.rival_draws, BATCHES), strict=True)
        return [self.replace(control=control, rival_draws=draws) for control, draws in batches]

    def facts(self) -> Facts:
        single = self.control.facts().sampling
        return Facts(sampling=single and single._replace(episodes=2))

    def episodes(self, model: Int[Array, ""], draws: Float[Tensor, "steps dimensions"]) -> Episode:
        """Returns every policy's episode in one model, under the same noise."""

        def one_policy(policy: Int[Array, ""]) -> Episode:
            states = self.control.sample(model, policy, jnp.asarray(draws)).observation
            return self._episode(policy, states)

        return jax.vmap(one_policy)(jnp.arange(self.control.shape[1]))

    def chance(self, first: Episode, second: Episode) -> Float[Array, ""]:
        """Returns the probability that the first episode is preferred."""
        if isinstance(self.comparison, str):
            lead = first.rewards.mean() - second.rewards.mean()
            return win_rate(self.comparison, lead, self.control.horizon)
        meaning = "the chance that the first episode is preferred"
        found = checked_shape("comparison", self.comparison(first, second), (), meaning)
        return jnp.asarray(found, first.rewards.dtype)

    def chances(self, first: Episode, second: Episode) -> Float[Array, "first second"]:
        """Returns the probability that each of `first` is preferred to each of `second`."""
        return jax.vmap(jax.vmap(self.chance, (None, 0)), (0, None))(first, second)

    def win_rates(self) -> Float[Array, "models arms arms"]:
        def one_sample(model: Array, draws: Tensor, rival: Tensor) -> Float[Array, "arms arms"]:
            return self.chances(self.episodes(model, draws), self.episodes(model, rival))

        def one_model(model: Int[Array, ""]) -> Float[Array, "arms arms"]:
            each = jax.vmap(partial(one_sample, model))(self.control.draws, self.rival_draws)
            rates = each.mean(axis=0)
            # Each sample serves both orders, so that their chances sum to one.
            return 0.5 + (rates - rates.T) / 2

        return jax.lax.map(one_model, jnp.arange(len(self)))

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Duel
    ) -> Float[Array, " models"]:
        first, second, verdict = observation
        sides = list(zip(jnp.divmod(policy, self.control.shape[1]), (first, second), strict=True))
        rate = self.chance(*(self._episode(*side) for side in sides))
        logs = [self.control.observation_log_likelihood(*side) for side in sides]
        return logs[0] + logs[1] + bernoulli_log_likelihood(rate, verdict)

    def sample(self, model: Int[Array, ""], policy: Int[Array, ""], noise: Noise) -> Feedback:
        pair = jnp.stack(jnp.divmod(policy, self.control.shape[1]))
        both = jax.vmap(self.control.sample, (None, 0, 0))(model, pair, noise[0]).observation
        rate = self.chance(self._episode(pair[0], both[0]), self._episode(pair[1], both[1]))
        verdict = (noise[1] < rate).astype(rate.dtype)
        return Feedback((both[0], both[1], verdict), jnp.zeros(0, rate.dtype))

    def value_roundings(self) -> int:
        return 2 * self.control.horizon * self.control.value_roundings()

    def divergence_roundings(self, divergence: object) -> int:
        return 2 * self.control.value_roundings()

    def working_bytes(self) -> int:
        episodes = self.control.shape[1] * self.rival_draws.size
        verdicts = self.shape[1] * len(self.rival_draws)
        return (
            super().working_bytes() + self.control.working_bytes() + 8 * (6 * episodes + verdicts)
        )

    def _checked_episode(self, name: str, policy: int, given: object) -> np.ndarray:
        return self.control.checked_states(name, given)

    def _hellinger_to(self, others: Self, index: Int[Array, ""]) -> Float[Array, "models policies"]:
        each = hellinger_to((self.control, others.control), index)
        return joint_hellinger(each[:, :, None], each[:, None]).reshape(len(each), -1)

    def _episode(self, policy: Int[Array, ""], states: Float[Array, "steps dimensions"]) -> Episode:
        control = self.control
        actions = jax.vmap(partial(control.policies.act, policy))(states, jnp.arange(len(states)))
        rewards = jax.vmap(control.reward)(states, actions).astype(states.dtype)
        return Episode(states, actions, jnp.clip(rewards, 0, 1))


@jax.jit
def _some_verdicts(duels: ControlDuels, model: Int[Array, ""]) -> Float[Array, "first second"]:
    """Returns the chances between each policy's episodes under the first few draws."""
    episodes = jax.vmap(partial(duels.episodes, model))(duels.control.draws[:4])
    episodes = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), episodes)
    return duels.chances(episodes, episodes)
