"""How decisions reach the world: in batches, with late feedback, and with a floor on each arm."""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context


class Played(NamedTuple):
    """One round, as a log holds it. `shown` is its context, on a stream."""

    policy: int | Int[Tensor, "*rounds"]
    feedback: Feedback
    shown: Context | None


class Backlog(NamedTuple):
    """What a run knows that its decisions do not rest on yet.

    Attributes:
        learner: The learner's state after all the feedback that has arrived.
        waiting: The latest rounds, in a ring, whose feedback has not.
    """

    learner: PyTree
    waiting: Played


class Deployment(Struct):
    """A round's feedback arrives after `delay` more rounds, and counts from the next batch on.

    Attributes:
        floor: The least probability of each policy, or None.
    """

    batch: int = field(default=1, metadata=STATIC)
    delay: int = field(default=0, metadata=STATIC)
    floor: float | Float[Tensor, ""] | None = None

    @property
    def waits(self) -> bool:
        return self.batch > 1 or self.delay > 0

    def arguments(self) -> dict[str, object]:
        """The settings by name, with None for those at their defaults."""
        batch = self.batch if self.batch > 1 else None
        return {"batch": batch, "delay": self.delay or None, "floor": self.floor}

    def guarantee_obstacle(self) -> str | None:
        if self.waits:
            return "The theorem needs each round's feedback before the next decision."
        if self.floor is not None:
            return "The theorem needs the learner's own distribution, and floor changes it."
        return None

    def floored(self, learner: Learner, decision: Decision, shown: Context | None) -> Decision:
        """Returns the decision mixed with an even split, just enough to meet the floor."""
        if self.floor is None:
            return decision
        floors = self.floor * (jnp.ones(len(decision.p)) if shown is None else shown.available)
        p = floors + (1 - floors.sum()).clip(0) * decision.p
        return decision.replace(p=p, output=decision.output if learner.goal.separate_output else p)

    def first_backlog(self, state: PyTree, layout: Played) -> Backlog:
        ring = jax.tree.map(
            lambda leaf: jnp.zeros((self.delay + 1, *leaf.shape), leaf.dtype), layout
        )
        return Backlog(state, ring)


def like(state: PyTree, following: PyTree) -> PyTree:
    """Returns `following` in the shapes and dtypes of `state`, to which its arrays broadcast."""

    def widened(old: Array, new: Array) -> Array:
        same = jnp.shape(new) == old.shape and jnp.result_type(new) == old.dtype
        return new if same else jnp.broadcast_to(new, old.shape).astype(old.dtype)

    return jax.tree.map(widened, state, following)


def require_off_policy(learner: Learner, argument: str) -> None:
    if not learner.learns_off_policy:
        raise ValueError(
            f"{argument} is given, but {type(learner).__name__} learns only from its own latest "
            f"decision. Leave {argument} out, or use a learner such as E2D."
        )
