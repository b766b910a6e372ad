"""What a learner plays against in a compiled run."""

from abc import ABC, abstractmethod
from typing import Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key, PyTree

from jaxdec.core.shapes import method_name
from jaxdec.core.struct import Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback


class Environment(Struct, ABC):
    """The base class of a truth that has a state, and so may change from round to round.

    A subclass defines `init`, `values` and `step`, in JAX, and lists its parameters as annotated
    fields. Its state is any pytree. Pass it as the `truth` of `jd.run`. Regret is then measured
    against the fixed policy with the best summed `values` in hindsight, so it can be negative.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> import jax.numpy as jnp
        >>> class Alternating(jd.Environment):
        ...     def init(self, key):
        ...         return 0
        ...     def values(self, time):
        ...         return jnp.roll(jnp.array([1.0, 0.0]), time)
        ...     def step(self, time, policy, key):
        ...         return time + 1, jd.models.Feedback(None, self.values(time)[policy])
        >>> runs = jd.run(jd.learners.Uniform(), models, Alternating(), rounds=4, seeds=1)
        >>> runs.regret.tolist()
        [[0.5, 0.0, 0.5, 0.0]]
    """

    @abstractmethod
    def init(self, key: Key[Array, ""]) -> PyTree:
        """Returns the state before the first round. `key` depends on the seed alone."""

    @abstractmethod
    def values(self, state: PyTree) -> Float[Array, " policies"]:
        """Returns what each policy would earn in this round, in expectation."""

    @abstractmethod
    def step(self, state: PyTree, policy: Int[Array, ""], key: PyTree) -> tuple[PyTree, Feedback]:
        """Plays one round.

        Args:
            state: The state at the start of the round.
            policy: The number of the policy that the learner plays.
            key: What `draw_noise` returned, which by default is this round's random key.

        Returns:
            The next state, with the structure, shapes and dtypes of `state`, and what the learner
            sees, in the form that the learner's class expects.
        """

    def against(self, models: ModelClass) -> Self:
        """Returns this environment, ready for the learner's class. It runs once, outside JAX."""
        return self

    def draw_noise(self, key: Key[Array, ""]) -> PyTree:
        """Returns what `step` gets in place of its key. Runs draw many rounds' noise at once."""
        return key

    def _stepping_method(self) -> str:
        return method_name(self, "step")


class FixedModel(Environment):
    """An environment that is always the one model in `model`."""

    model: ModelClass
    policy_values: Float[Array, " policies"]

    def init(self, key: Key[Array, ""]) -> None:
        return None

    def values(self, state: None) -> Float[Array, " policies"]:
        return self.policy_values

    def step(self, state: None, policy: Int[Array, ""], key: PyTree) -> tuple[None, Feedback]:
        return None, self.model.sample(jnp.int32(0), policy, key)

    def draw_noise(self, key: Key[Array, ""]) -> PyTree:
        return self.model.draw_noise(key)

    def _stepping_method(self) -> str:
        return method_name(self.model, "sample")
