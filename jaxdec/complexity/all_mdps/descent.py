"""Tuning a bound's parameters by gradient descent.

A bound holds at any parameters, so the descent is no part of its proof. Each is written once, for
two uses. With JAX arrays its maxima are smoothed, and it is differentiated. With NumPy arrays they
are exact, and nothing is compiled or reordered, which gives the number that is reported.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core.arithmetic import array_module
from jaxdec.core.types import Tensor

TINY = 1e-100
_FIRST_RATE = 0.1
_LAST_SHARE = 0.002  # of the first rate and the first temperature
_STEPS_AT_ONCE = 25

# Takes the parameters, the data and a temperature.
Loss = Callable[[PyTree, PyTree, Float[Array, ""]], Float[Tensor, ""]]


def frozen(values: Tensor) -> Tensor:
    """Returns `values` with no gradient."""
    return values if array_module(values) is np else jax.lax.stop_gradient(values)


def smooth_max(values: Tensor, temperature: Tensor | float, axis: int | tuple[int, ...]) -> Tensor:
    """Returns at least the maximum, and for NumPy's arrays or no temperature, the maximum.

    The gradient of `max` itself can be NaN, if XLA rounds its argument differently in two places.
    """
    if array_module(values) is np:
        return values.max(axis)
    fixed, temperature = frozen(values), temperature + TINY
    top = fixed.max(axis, keepdims=True)
    weights = jnp.exp(jnp.minimum(fixed - top + 1e-15 * abs(top), 0) / temperature) + TINY
    total = weights.sum(axis, keepdims=True)
    mean = (weights / total * values).sum(axis)
    return (top + temperature * jnp.log(total.clip(1))).squeeze(axis) + (mean - frozen(mean))


def softmax(logits: Float[Tensor, "*batch choices"]) -> Float[Tensor, "*batch choices"]:
    weights = array_module(logits).exp(logits - frozen(logits).max(axis=-1, keepdims=True)) + TINY
    return weights / weights.sum(axis=-1, keepdims=True)


def scan(
    step: Callable[[PyTree, PyTree], tuple[PyTree, Tensor]],
    carry: PyTree,
    inputs: tuple[Tensor, ...],
    reverse: bool = False,
) -> tuple[PyTree, Tensor]:
    """As `jax.lax.scan`, and a plain loop if the first input is NumPy's."""
    if array_module(inputs[0]) is jnp:
        return jax.lax.scan(step, carry, inputs, reverse=reverse)
    outputs, order = [], -1 if reverse else 1
    for index in range(len(inputs[0]))[::order]:
        carry, output = step(carry, jax.tree.map(itemgetter(index), inputs))
        outputs.append(output)
    return carry, np.array(outputs[::order])


def descended(
    loss: Loss,
    parameters: PyTree,
    data: PyTree,
    steps: int,
    temperature: float,
    report: Callable[[int], object],
) -> PyTree:
    """Returns the parameters after Adam's steps, as NumPy arrays. It reports the steps taken.

    The rate and the `temperature` fall together, so that no step jumps over a kink.
    """
    zeros = jax.tree.map(np.zeros_like, parameters)
    state, data = jax.device_put(((parameters, zeros, zeros), data))
    for start in range(0, steps, _STEPS_AT_ONCE):
        stop = min(start + _STEPS_AT_ONCE, steps)
        state = jax.block_until_ready(
            _advanced(loss, state, data, temperature, (start, stop, steps))
        )
        report(stop - start)
    return jax.device_get(state[0])


@partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1})
def _advanced(
    loss: Loss, state: PyTree, data: PyTree, temperature: float, span: tuple[int, int, int]
) -> PyTree:
    start, stop, steps = span

    def step(index: Int[Array, ""], state: PyTree) -> PyTree:
        (parameters, mean, square), share = state, _LAST_SHARE ** ((index / steps) ** 2)
        slopes = jax.grad(loss)(parameters, data, share * temperature)
        slopes = jax.tree.map(partial(jnp.nan_to_num, posinf=0, neginf=0), slopes)
        # Past a kink the slope can be a thousand times steeper, which would stall Adam for long.
        length = jnp.sqrt(sum((slope**2).sum() for slope in jax.tree.leaves(slopes))) + TINY
        slopes = jax.tree.map(lambda slope: slope / length, slopes)
        mean = jax.tree.map(lambda old, new: 0.8 * old + 0.2 * new, mean, slopes)
        square = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new**2, square, slopes)

        def moved(value: Array, mean: Array, square: Array) -> Array:
            return value - share * _FIRST_RATE * mean / (jnp.sqrt(square) + 1e-11)

        return jax.tree.map(moved, parameters, mean, square), mean, square

    return jax.lax.fori_loop(start, stop, step, state)
