"""Neural networks as oracles, singly or in an ensemble, trained online with optax."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.core.shapes import checked_shape
from jaxdec.core.struct import STATIC
from jaxdec.oracles.base import Oracle

if TYPE_CHECKING:
    import optax

_LEARNING_RATE = 0.003


class _Rounds(NamedTuple):
    features: Float[Array, "rounds *arms d"]
    arms: Int[Array, " rounds"]
    rewards: Float[Array, " rounds"]
    weights: Float[Array, "rounds members"]


class _State(NamedTuple):
    parameters: PyTree  # this and the next have the members on their first axis
    optimiser: PyTree
    memory: _Rounds  # the latest rounds, in a ring
    seen: Int[Array, ""]
    key: Key[Array, ""]


class TrainedNetwork(Oracle):
    """After each round, every member takes one step on that round and on some earlier ones."""

    _: KW_ONLY
    optimiser: "optax.GradientTransformation | None" = field(default=None, metadata=STATIC)
    ensemble: int = field(default=1, metadata=STATIC)
    loss: Literal["squared", "log"] = field(default="squared", metadata=STATIC)
    memory: int = field(default=4096, metadata=STATIC)
    minibatch: int = field(default=32, metadata=STATIC)

    def __post_init__(self) -> None:
        if self.optimiser is not None and not hasattr(self.optimiser, "update"):
            raise ValueError(
                f"optimiser must be like optax.adam(1e-3), but is {self.optimiser!r:.60}."
            )
        checks.choice("loss", self.loss, ("squared", "log"))
        for name in ("ensemble", "memory", "minibatch"):
            self._store(**{name: checks.integer(name, getattr(self, name), least=1)})

    @abstractmethod
    def first_parameters(
        self, key: Key[Array, ""], features: Float[Array, "*arms d"], arms: int
    ) -> PyTree:
        """Returns one member's parameters before any training."""

    @abstractmethod
    def outputs(
        self, parameters: PyTree, features: Float[Array, "*arms d"]
    ) -> Float[Array, " arms"]:
        """Returns one member's predictions, or their logits if the loss is "log"."""

    def init(self, key: Key[Array, ""], features: Float[Array, "*arms d"], arms: int) -> _State:
        keys = jax.random.split(key, self.ensemble + 1)
        parameters = jax.vmap(lambda key: self.first_parameters(key, features, arms))(keys[1:])
        memory = _Rounds(
            jnp.zeros((self.memory, *features.shape)),
            jnp.zeros(self.memory, jnp.int32),
            jnp.zeros(self.memory),
            jnp.zeros((self.memory, self.ensemble)),
        )
        moments = jax.vmap(self._optimiser().init)(parameters)
        return _State(parameters, moments, memory, jnp.zeros((), jnp.uint32), keys[0])

    def predict(self, state: _State, features: Float[Array, "*arms d"]) -> Float[Array, " arms"]:
        return self._predictions(state, features).mean(axis=0)

    def members(
        self, state: _State, features: Float[Array, "*arms d"]
    ) -> Float[Array, "members arms"] | None:
        return self._predictions(state, features) if self.ensemble > 1 else None

    def update(
        self,
        state: _State,
        features: Float[Array, "*arms d"],
        arm: Int[Array, ""],
        reward: Float[Array, ""],
    ) -> _State:
        weight_key, replay_key = jax.random.split(jax.random.fold_in(state.key, state.seen))
        # Random weights make the members disagree where the data are few, as a bootstrap does.
        weights = jnp.ones(1)
        if self.ensemble > 1:
            weights = jax.random.exponential(weight_key, (self.ensemble,))
        place, latest = state.seen % self.memory, _Rounds(features, jnp.int32(arm), reward, weights)
        memory = jax.tree.map(lambda ring, new: ring.at[place].set(new), state.memory, latest)
        held = jnp.minimum(state.seen + 1, self.memory)
        chosen = jax.random.randint(replay_key, (self.minibatch,), 0, held, jnp.uint32)
        replayed = jax.tree.map(lambda ring: ring[chosen.at[0].set(place)], memory)
        step = jax.vmap(self._step, (0, 0, _Rounds(None, None, None, 1)))  # type: ignore[arg-type]
        parameters, moments = step(state.parameters, state.optimiser, replayed)
        return _State(parameters, moments, memory, state.seen + 1, state.key)

    def _step(self, parameters: PyTree, moments: PyTree, rounds: _Rounds) -> tuple[PyTree, PyTree]:
        import optax

        def mean_loss(parameters: PyTree) -> Float[Array, ""]:
            outputs = jax.vmap(self.outputs, (None, 0))(parameters, rounds.features)
            played = outputs[jnp.arange(len(outputs)), rounds.arms]
            if self.loss == "log":
                losses = optax.sigmoid_binary_cross_entropy(played, rounds.rewards.clip(0, 1))
            else:
                losses = optax.squared_error(played, rounds.rewards)
            return (rounds.weights * losses).mean()

        gradient = jax.grad(mean_loss)(parameters)
        changes, moments = self._optimiser().update(gradient, moments, parameters)
        return optax.apply_updates(parameters, changes), moments

    def _predictions(
        self, state: _State, features: Float[Array, "*arms d"]
    ) -> Float[Array, "members arms"]:
        outputs = jax.vmap(self.outputs, (0, None))(state.parameters, features)
        return jax.nn.sigmoid(outputs) if self.loss == "log" else outputs

    def _optimiser(self) -> "optax.GradientTransformation":
        import optax

        return optax.adam(_LEARNING_RATE) if self.optimiser is None else self.optimiser


class Network(TrainedNetwork):
    """Any JAX network as an oracle, singly or as an ensemble.

    After each round it takes one step of the optimiser, on that round and on others that it draws
    from its memory. An ensemble predicts its members' mean. Each member starts from parameters of
    its own, and gives each round a random weight, so that they disagree where data are few.

    Args:
        initialise: Maps a JAX key and one context to the parameters, like a Flax module's `init`.
        apply: Maps the parameters and one context to a number for each arm, with shape [arms] or
            [arms, 1]. The context is standardised, with shape [d] or [arms, d].
        optimiser: An optax optimiser. The default is `optax.adam(0.003)`.
        ensemble: How many networks to train. E2D, LinUCB and Thompson sampling need two or more.
        loss: "squared", or "log" if the outputs are logits. `FastCB`'s theory calls for "log".
        memory: How many of the latest rounds to keep for training.
        minibatch: How many rounds each step uses.

    Example:
        >>> import jax
        >>> import optax
        >>> import jaxdec as jd
        >>> network = jd.oracles.Network(
        ...     lambda key, context: 0.1 * jax.random.normal(key, (len(context), 2)),
        ...     lambda weights, context: context @ weights,
        ...     optimiser=optax.sgd(0.1),
        ...     loss="log",
        ... )
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1])
        >>> runs = jd.run(jd.learners.FastCB(oracle=network), stream, None, rounds=200, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.2)
        True
    """

    initialise: Callable[[Array, Array], PyTree] = field(metadata=STATIC)
    apply: Callable[[PyTree, Array], Array] = field(metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("initialise", "apply"):
            if not callable(function := getattr(self, name)):
                raise ValueError(f"{name} must be a function, but is {function!r:.60}.")

    def first_parameters(
        self, key: Key[Array, ""], features: Float[Array, "*arms d"], arms: int
    ) -> PyTree:
        parameters = self.initialise(key, features)
        outputs = jax.eval_shape(self.apply, parameters, features)
        shape = (arms, 1) if getattr(outputs, "shape", ()) == (arms, 1) else (arms,)
        checked_shape("apply", outputs, shape, "a number for each arm")
        return parameters

    def outputs(
        self, parameters: PyTree, features: Float[Array, "*arms d"]
    ) -> Float[Array, " arms"]:
        return jnp.asarray(self.apply(parameters, features), float).ravel()


class MLP(TrainedNetwork):
    """A fully connected network with rectified linear units, trained as `Network` describes.

    It has an output for each arm if the arms share their features. Otherwise it has one, and is
    applied to each arm's features.

    Args:
        widths: The number of units in each hidden layer.
        optimiser, ensemble, loss, memory, minibatch: As in `Network`.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 1, 1, 0])
        >>> learner = jd.learners.SquareCB(oracle=jd.oracles.MLP())
        >>> runs = jd.run(learner, stream, truth=None, rounds=500, seeds=2)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.2)
        True
    """

    widths: tuple[int, ...] = field(default=(64,), metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(widths=tuple(checks.integers("widths", self.widths, least=1).ravel().tolist()))

    def first_parameters(
        self, key: Key[Array, ""], features: Float[Array, "*arms d"], arms: int
    ) -> list[tuple[Array, Array]]:
        sizes = features.shape[-1], *self.widths, arms if features.ndim == 1 else 1
        layers = [
            (jax.random.normal(key, shape) / math.sqrt(shape[0]), jnp.zeros(shape[1]))
            for key, shape in zip(
                jax.random.split(key, len(sizes) - 1), pairwise(sizes), strict=True
            )
        ]
        # An optimistic start gets every arm tried.
        return [*layers[:-1], (layers[-1][0], layers[-1][1] + 1)]

    def outputs(
        self, parameters: PyTree, features: Float[Array, "*arms d"]
    ) -> Float[Array, " arms"]:
        for weights, biases in parameters[:-1]:
            features = jax.nn.relu(dot(features, weights) + biases)
        weights, biases = parameters[-1]
        return (dot(features, weights) + biases).ravel()
