"""Divergences D(nu || rho) that JAX differentiates: a user's, and that of full information."""

from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module, dot
from jaxdec.core.shapes import checked_shape
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.objectives.model_free.infosets import Infosets


class Worlds(NamedTuple):
    """What a user's divergence may read about each world.

    Attributes:
        infosets: The number of its infoset.
        models: The number of its model.
        policies: The number of the policy that it measures regret against.
        likelihoods: The law of its observations under each policy, or None if they are not listed.
    """

    infosets: Int[Tensor, " worlds"]
    models: Int[Tensor, " worlds"]
    policies: Int[Tensor, " worlds"]
    likelihoods: Float[Tensor, "worlds policies observations"] | None


class UserDivergence(Struct):
    """A user's divergence, with the worlds that it reads."""

    worlds: Worlds
    function: Callable[[Array, Array, Worlds], Array] = field(metadata=STATIC)
    policies: int = field(metadata=STATIC)

    def at(self, models: ModelClass) -> "UserDivergence":
        if self.worlds.likelihoods is None:
            return self
        laws = models.traced_laws()[self.worlds.models]
        return self.replace(worlds=self.worlds._replace(likelihoods=laws))

    def __call__(
        self, nu: Float[Array, " worlds"], rho: Float[Array, " infosets"]
    ) -> Float[Array, " policies"]:
        found = self.function(nu, rho, self.worlds)
        is_one_number = isinstance(found, int | float) or getattr(found, "shape", None) == ()
        if not is_one_number:
            meaning = "one number, or else one for each policy"
            checked_shape("divergence", found, (self.policies,), meaning)
        return jnp.broadcast_to(found, (self.policies,))


class FullInformation(Struct):
    """Appendix C.2: the mean over states of the KL between laws of (action there, transition).

    Each term of the KL takes the state's law from its own transition. As printed, with that law
    outside the KL, the divergence is not convex once two transitions visit different states.
    A choice is a step, a state and an action.
    """

    choices: Float[Tensor, "policies choices"]
    visits: Float[Tensor, "choices transitions policies"]  # the same for every action
    likelihoods: Float[Tensor, "transitions rewards policies observations"]

    @classmethod
    def of(cls, models: HybridMDP, infosets: Infosets) -> "FullInformation":
        if len(infosets) < infosets.labels.size or np.any(np.diff(infosets.labels.ravel()) < 0):
            raise ValueError(
                "divergence='full_information' has an infoset for each policy and transition. "
                "Leave infosets out."
            )
        laws, count = models.observation_laws(), models.shape[1]
        terms = models.policies[0].size * laws.size / models.reward_count
        checks.memory(
            "Full information", 32.0 * terms * count**2 * len(models), "Use a smaller class."
        )
        return cls._from_laws(models, laws)

    def at(self, models: ModelClass) -> "FullInformation":
        hybrid = hybrid_form(models)
        return self._from_laws(hybrid, hybrid.with_full_information().traced_laws())

    @classmethod
    def _from_laws(
        cls, models: HybridMDP, laws: Float[Tensor, "models policies observations"]
    ) -> "FullInformation":
        xp, count = array_module(laws), models.shape[1]
        visits = models.occupancies_like(laws)[:: models.reward_count]
        states = xp.broadcast_to(visits.sum(axis=-1, keepdims=True), visits.shape) / models.horizon
        return cls(
            models.policies.reshape(count, -1),
            xp.moveaxis(states.reshape(len(states), count, -1), -1, 0),
            laws.reshape(len(states), -1, *laws.shape[1:]),
        )

    def __call__(
        self, nu: Float[Array, " worlds"], rho: Float[Array, " infosets"]
    ) -> Float[Array, " policies"]:
        count, (kernels, rewards) = len(self.choices), self.likelihoods.shape[:2]
        worlds = nu.reshape(count, kernels, rewards)
        seen = jnp.einsum("cnr,nrko->cnko", worlds, self.likelihoods, precision="highest")
        joint = jnp.tensordot(self.choices, seen, (0, 0), precision="highest")
        priors = dot(self.choices.T, rho.reshape(count, kernels))
        independent = priors[..., None, None] * seen.sum(axis=(0, 1))
        possible = joint > 0
        logs = jnp.log(jnp.where(possible, joint, 1)) - jnp.log(jnp.where(possible, independent, 1))
        return (self.visits * (joint * logs).sum(axis=-1)).sum(axis=(0, 1))


def hybrid_form(models: ModelClass) -> HybridMDP:
    """Returns the hybrid form that full information needs, and refuses a class that has none."""
    name = "For full information, models"
    return required_form(name, models, HybridMDP, "a hybrid_mdp")
